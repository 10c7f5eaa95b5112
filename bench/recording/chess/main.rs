//! Has `chess-engine` play both sides, with a frame for each move. `advice.sh` builds it.

use chess_engine::{Board, Evaluate, GameResult};

#[cfg(feature = "tracked")]
#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

#[cfg(feature = "global")]
#[global_allocator]
static HEAP: spawnpool::Global = spawnpool::Global::new();

fn main() {
    let mut board = Board::default();
    for _ in 0..40 {
        let (best, ..) = board.get_best_next_move(2);
        println!("{best}");
        let GameResult::Continuing(next) = board.play_move(best) else { break };
        board = next;
        #[cfg(feature = "tracked")]
        spawnpool::mark_frame();
    }
}
