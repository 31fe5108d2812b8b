//! Blocking work on several threads.

use parking_lot::Mutex;

/// Applies `work` to each item on up to `threads` threads, and returns the results in the items'
/// order.
pub fn map<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    let queue = Mutex::new(items.into_iter().enumerate());
    let results = Mutex::new(Vec::new());
    // The queue is locked only while an item is taken, and not during the work.
    let take_next = || queue.lock().next();
    let drain = || {
        while let Some((index, item)) = take_next() {
            let result = work(item);
            results.lock().push((index, result));
        }
    };
    std::thread::scope(|scope| {
        // The calling thread works too, so a helper that cannot be started only costs time.
        for _ in 0..helpers {
            let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
