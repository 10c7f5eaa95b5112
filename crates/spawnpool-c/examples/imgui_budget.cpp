// Dear ImGui under a budget. It cannot cope with a refusal, so its budget has no limit, and a checkpoint watches it.
#include <imgui.h>
#include <spawnpool.hpp>

namespace {

void draw_frame() {
    ImGui::NewFrame();
    ImGui::Begin("inventory");
    for (int slot = 0; slot < 50; slot++) ImGui::Text("slot %d", slot);
    ImGui::End();
    ImGui::Render();
}

} // namespace

int main() try {
    const spawnpool::budget ui("ui");
    ImGui::SetAllocatorFunctions(
        [](std::size_t size, void *budget) { return spawnpool_malloc_in(static_cast<spawnpool_budget *>(budget), size); },
        [](void *memory, void *) { spawnpool_free(memory); }, ui.get());

    const spawnpool::checkpoint before(ui);
    ImGui::CreateContext();
    ImGuiIO &io = ImGui::GetIO();
    io.DisplaySize = {640, 480};
    io.IniFilename = nullptr;
    io.Fonts->Build();
    for (int frame = 0; frame < 10; frame++) draw_frame();
    spawnpool::assert_no_alloc(draw_frame);
    std::puts(spawnpool::report().c_str());
    ImGui::DestroyContext();
    before.assert_no_growth();
    return ui.stats().allocs < 20;
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}
