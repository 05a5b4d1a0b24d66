//! Runs short jobs on the thread that waits for their results, and on one task for each other thread.
//!
//! A task for each job would have that thread sleep and wake twice for every one. With more threads awake than there
//! are cores, Linux then leaves two on one core for milliseconds, while another is idle.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, ready};

use datafusion::common::runtime::JoinSet;
use futures::future::BoxFuture;
use tensql_core::threads::Expected;

use crate::cores::with_idle_cores;

/// It may wait neither for another job nor for the reader, because it keeps its thread until it ends.
pub(super) type Job = BoxFuture<'static, ()>;

#[derive(Default)]
pub(super) struct Jobs(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job>,
    /// The tasks that will look for another.
    takers: usize,
}

impl Jobs {
    pub fn add(&self, job: Job) {
        self.queue().waiting.push_back(job);
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A task that gets none ends.
    fn take(&self) -> Option<Job> {
        let mut queue = self.queue();
        let job = queue.waiting.pop_front();
        queue.takers -= usize::from(job.is_none());
        job
    }
}

/// Dropping it drops the jobs that are left.
pub(super) struct Crew {
    jobs: Arc<Jobs>,
    threads: usize,
    tasks: JoinSet<()>,
    own: Option<Job>,
    /// A task that one of the runtime's threads starts may wait for that very thread to yield.
    must_yield: bool,
}

impl Crew {
    pub fn new(jobs: Arc<Jobs>, threads: usize) -> Self {
        Self { jobs, threads, tasks: JoinSet::new(), own: None, must_yield: false }
    }

    /// Works on the jobs until `wanted` is ready. That may add more.
    pub fn work_until<T>(&mut self, context: &mut Context, mut wanted: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
        with_idle_cores(|| {
            loop {
                let polled = wanted(context);
                self.start_tasks();
                if polled.is_ready() {
                    return polled;
                }
                if std::mem::take(&mut self.must_yield) {
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                self.own = self.own.take().or_else(|| self.jobs.queue().waiting.pop_front());
                let Some(job) = &mut self.own else { return Poll::Pending };
                ready!(job.as_mut().poll(context));
                self.own = None;
            }
        })
    }

    fn start_tasks(&mut self) {
        let count = {
            let mut queue = self.jobs.queue();
            let count = self.threads.saturating_sub(1 + queue.takers).min(queue.waiting.len().saturating_sub(1));
            queue.takers += count;
            count
        };
        if count > 0 {
            while self.tasks.try_join_next().is_some() {}
            (0..count).for_each(|_| _ = self.tasks.spawn(take_jobs(Arc::downgrade(&self.jobs), Expected::new())));
            self.must_yield = true;
            Expected::make_way();
        }
    }
}

async fn take_jobs(jobs: Weak<Jobs>, expected: Expected) {
    let mut all = pin!(async {
        while let Some(job) = jobs.upgrade().and_then(|jobs| jobs.take()) {
            job.await;
        }
    });
    let mut expected = Some(expected);
    // The thread counts as busy between two jobs too, so that no other starts a helper in its place.
    poll_fn(|context| {
        with_idle_cores(|| {
            drop(expected.take().inspect(Expected::arrive));
            all.as_mut().poll(context)
        })
    })
    .await
}
