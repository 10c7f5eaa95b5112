// boost::pool<>, for boost.rs.

#include "loops.hpp"

#include <boost/pool/pool.hpp>
#include <new>

struct BoostPool {
    explicit BoostPool(std::size_t live) : pool(sizeof(Value), live + 8) {}

    Value *make(std::uint64_t seed) { return new (pool.malloc()) Value{seed, seed, seed, seed}; }
    void destroy(Value *value) { pool.free(value); }

    boost::pool<> pool;
};

using Player = Loops<BoostPool>;

extern "C" {
Player *boost_new(std::size_t live) { return new Player(live); }
void boost_delete(Player *player) { delete player; }
std::uint64_t boost_pair(Player *player, std::size_t count) { return player->pair(count); }
std::uint64_t boost_burst(Player *player, std::size_t count) { return player->burst(count); }
void boost_fill(Player *player) { player->fill(); }
std::uint64_t boost_free(Player *player, const std::uint32_t *order, std::size_t count) { return player->free_all(order, count); }
std::uint64_t boost_churn(Player *player, const std::uint32_t *order, std::size_t count) { return player->churn(order, count); }
}
