use std::sync::Arc;

use crate::sync::Queue;

fn pop<const WORDS: usize>(queue: &Queue<WORDS>) -> Option<Vec<u64>> {
    let mut record = Vec::new();
    queue.free_up_to(queue.read(queue.start(), &mut record)?);
    Some(record)
}

#[test]
fn a_record_is_read_whole_and_once_while_its_words_are_used_again() {
    loom::model(|| {
        let queue = Arc::new(Queue::<4>::new());
        // It also makes each atomic before there is another thread.
        queue.push(&[1, 1], &[1], 4).unwrap();
        let theirs = Arc::clone(&queue);
        let writer = loom::thread::spawn(move || theirs.push(&[2], &[], 4).is_some());
        assert_eq!(pop(&queue), Some(vec![1; 3]));
        assert!(queue.push(&[3], &[], 4).is_some());
        let early = pop(&queue);
        let mut expected = Vec::from_iter(writer.join().unwrap().then(|| vec![2]));
        expected.push(vec![3]);
        let mut read = Vec::from_iter(early.into_iter().chain(std::iter::from_fn(|| pop(&queue))));
        read.sort();
        assert_eq!(read, expected);
    });
}
