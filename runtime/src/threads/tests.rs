//! Tests of the pool through [`Workers`].

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::*;

fn runs_each_chunk_once(workers: Workers, chunks: usize) -> bool {
    let calls: Vec<_> = (0..chunks).map(|_| AtomicUsize::new(0)).collect();
    let outcome = workers.run(chunks, &|chunk| _ = calls[chunk].fetch_add(1, Relaxed));
    outcome.is_ok() && calls.iter().all(|count| count.load(Relaxed) == 1)
}

#[test]
fn every_chunk_runs_once_with_competing_callers() {
    let cancellation = Cancellation::new();
    for threads in [0, 1, 2, 5] {
        let pool = ThreadPool::new(threads);
        let workers = Workers::new(&pool, &cancellation);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert!((0..2000).all(|i| runs_each_chunk_once(workers, i % 23))));
            }
        });
    }
}

#[test]
fn parked_workers_wake_up() {
    let (pool, cancellation) = (ThreadPool::new(3), Cancellation::new());
    let all_three = Barrier::new(3);
    for _ in 0..3 {
        let outcome = Workers::new(&pool, &cancellation).run(3, &|_| _ = all_three.wait());
        assert_eq!(outcome, Ok(()));
        thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[test]
fn a_panic_is_reported_and_the_pool_survives() {
    let (pool, cancellation) = (ThreadPool::new(2), Cancellation::new());
    for workers in [Workers::new(&pool, &cancellation), Workers::serial(&cancellation)] {
        let outcome = workers.run(9, &|chunk| assert!(chunk != 7, "chunk {chunk}"));
        assert_eq!(outcome, Err(Interrupted::Panicked("chunk 7".into())));
        assert!(runs_each_chunk_once(workers, 9));
    }
}

#[test]
fn cancellation_skips_the_remaining_chunks() {
    let (pool, cancellation) = (ThreadPool::new(2), Cancellation::new());
    let calls = AtomicUsize::new(0);
    let outcome = Workers::new(&pool, &cancellation).run(1000, &|_| {
        calls.fetch_add(1, Relaxed);
        cancellation.cancel();
    });
    assert_eq!(outcome, Err(Interrupted::Cancelled));
    assert!(calls.into_inner() <= 2);
}

#[test]
#[cfg(unix)]
fn a_forked_child_runs_alone() {
    let (pool, cancellation) = (ThreadPool::new(2), Cancellation::new());
    assert!(runs_each_chunk_once(Workers::new(&pool, &cancellation), 4));
    let mut status = -1;
    // SAFETY: the child takes no lock but the allocator's, which forks safely, and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let passed = runs_each_chunk_once(Workers::new(&pool, &cancellation), 4);
            drop(pool);
            libc::_exit(i32::from(!passed));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}
