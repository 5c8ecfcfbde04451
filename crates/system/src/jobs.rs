//! Answers that are worked out in the background, for callers that must not wait.
//!
//! [`JobCache::get`] takes a key and a way to start its job. It returns the key's last answer at once, or `None` while
//! the first job runs. The caller asks again whenever the `progress` channel changes.
//!
//! - A job starts only when its key is asked for, and asking again while it runs starts no second one.
//! - An answer may expire. The next `get` then starts the job again, and the old answer stands until that job ends.
//! - Nothing is forgotten until the owner calls [`JobCache::forget_unused`] or [`JobCache::forget_older_than`].

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

/// What a job ends with.
pub struct JobOutput<T> {
    pub answer: T,
    /// When to run the job again: a retry after a failure, or a refresh. With `None`, the answer is final.
    pub expires_after: Option<Duration>,
}

enum JobState {
    Running,
    ExpiresAt(Instant),
    Final,
}

struct Entry<T> {
    answer: Option<T>,
    state: JobState,
    last_used: Instant,
    /// Whether `get` has asked for the key since the last `forget_unused`.
    was_asked_for: bool,
}

struct Shared<K, T> {
    entries: Mutex<HashMap<K, Entry<T>>>,
    permits: Semaphore,
    progress: watch::Sender<()>,
    runtime: Handle,
}

/// Clones share their answers.
#[derive(Clone)]
pub struct JobCache<K, T>(Arc<Shared<K, T>>);

impl<K, T> JobCache<K, T>
where
    K: Clone + Eq + Hash + Send + 'static,
    T: Clone + Send + 'static,
{
    /// `progress` is told when a job ends and when an answer expires. Several caches may share one channel.
    ///
    /// Jobs run on the Tokio runtime that this is called in, so that any thread can call `get`.
    pub fn new(progress: watch::Sender<()>) -> Self {
        Self::with_concurrency(Semaphore::MAX_PERMITS, progress)
    }

    /// Like [`Self::new`], but at most `limit` jobs run at once. The others wait for their turn.
    pub fn with_concurrency(limit: usize, progress: watch::Sender<()>) -> Self {
        Self(Arc::new(Shared {
            entries: Mutex::default(),
            permits: Semaphore::new(limit),
            progress,
            runtime: Handle::current(),
        }))
    }

    /// The last answer for `key`. If the key is new or its answer has expired, also runs the job that `start` makes.
    ///
    /// `start` is given the expired answer, so that a job that fails can fall back on it.
    pub fn get<Job>(&self, key: K, start: impl FnOnce(Option<T>) -> Job) -> Option<T>
    where
        Job: Future<Output = JobOutput<T>> + Send + 'static,
    {
        let now = Instant::now();
        let mut entries = self.entries();
        let entry = entries.entry(key.clone()).or_insert(Entry {
            answer: None,
            state: JobState::ExpiresAt(now),
            last_used: now,
            was_asked_for: true,
        });
        entry.last_used = now;
        entry.was_asked_for = true;
        let answer = entry.answer.clone();
        if matches!(entry.state, JobState::ExpiresAt(expiry) if expiry <= now) {
            entry.state = JobState::Running;
            // `start` may use this cache too.
            drop(entries);
            let job = start(answer.clone());
            self.0.runtime.spawn(self.clone().run(key, job));
        }
        answer
    }

    /// The last answer for `key`. It starts nothing, and does not count as a use.
    pub fn peek(&self, key: &K) -> Option<T> {
        self.entries().get(key)?.answer.clone()
    }

    /// Whether no remembered key waits for a job. An expired answer does not count until it is asked for.
    pub fn is_idle(&self) -> bool {
        !self.entries().values().any(|entry| matches!(entry.state, JobState::Running))
    }

    /// Forgets the keys that nobody has asked for since the last call.
    pub fn forget_unused(&self) {
        self.entries().retain(|_, entry| std::mem::take(&mut entry.was_asked_for));
    }

    /// Forgets the keys that were neither asked for nor answered within `age`.
    pub fn forget_older_than(&self, age: Duration) {
        let now = Instant::now();
        self.entries().retain(|_, entry| now - entry.last_used < age);
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<K, Entry<T>>> {
        self.0.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self, key: K, job: impl Future<Output = JobOutput<T>>) {
        let permit = self.0.permits.acquire().await;
        let output = job.await;
        drop(permit);

        let expires_after = output.expires_after;
        self.store(&key, output);
        self.0.progress.send_replace(());
        if let Some(lifetime) = expires_after {
            // Only `get` starts a job, so the caller must be woken to ask again.
            tokio::time::sleep(lifetime).await;
            self.0.progress.send_replace(());
        }
    }

    /// A key that was forgotten while its job ran stays forgotten.
    fn store(&self, key: &K, output: JobOutput<T>) {
        let now = Instant::now();
        if let Some(entry) = self.entries().get_mut(key) {
            entry.answer = Some(output.answer);
            entry.last_used = now;
            entry.state = match output.expires_after {
                Some(lifetime) => JobState::ExpiresAt(now + lifetime),
                None => JobState::Final,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{Ready, pending, ready};

    use tokio::sync::oneshot;

    use super::*;

    type Cache = JobCache<&'static str, u32>;

    fn cache(concurrency: usize) -> (Cache, watch::Receiver<()>) {
        let (sender, progress) = watch::channel(());
        (JobCache::with_concurrency(concurrency, sender), progress)
    }

    fn final_answer(answer: u32) -> Ready<JobOutput<u32>> {
        ready(JobOutput { answer, expires_after: None })
    }

    fn must_not_start(_: Option<u32>) -> Ready<JobOutput<u32>> {
        panic!("the job was started again")
    }

    async fn until_idle(cache: &Cache, progress: &mut watch::Receiver<()>) {
        while !cache.is_idle() {
            progress.changed().await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_job_runs_once_however_often_its_key_is_asked_for() {
        let (cache, mut progress) = cache(8);
        assert_eq!(cache.get("a", |_| final_answer(1)), None);
        assert_eq!(cache.get("a", must_not_start), None);
        assert!(!cache.is_idle());
        until_idle(&cache, &mut progress).await;
        assert_eq!(cache.get("a", must_not_start), Some(1));
    }

    #[tokio::test]
    async fn an_answer_is_not_worked_out_again_before_it_expires() {
        let (cache, mut progress) = cache(8);
        cache.get("a", |_| ready(JobOutput { answer: 1, expires_after: Some(Duration::from_secs(3600)) }));
        until_idle(&cache, &mut progress).await;
        assert_eq!(cache.get("a", must_not_start), Some(1));
    }

    #[tokio::test]
    async fn an_expired_answer_wakes_the_caller_and_stands_until_the_next() {
        let (cache, mut progress) = cache(8);
        cache.get("a", |_| ready(JobOutput { answer: 1, expires_after: Some(Duration::from_millis(20)) }));
        until_idle(&cache, &mut progress).await;
        progress.changed().await.unwrap();

        assert_eq!(cache.get("a", |expired| final_answer(expired.unwrap() + 1)), Some(1));
        assert_eq!(cache.get("a", must_not_start), Some(1));
        until_idle(&cache, &mut progress).await;
        assert_eq!(cache.get("a", must_not_start), Some(2));
    }

    #[tokio::test]
    async fn jobs_beyond_the_limit_wait_for_their_turn() {
        let (cache, mut progress) = cache(1);
        let (finish, finished) = oneshot::channel();
        cache.get("slow", |_| async { final_answer(finished.await.unwrap()).await });
        cache.get("quick", |_| final_answer(2));
        tokio::task::yield_now().await;
        assert_eq!(cache.get("quick", must_not_start), None);

        finish.send(1).unwrap();
        until_idle(&cache, &mut progress).await;
        assert_eq!(cache.get("quick", must_not_start), Some(2));
    }

    #[tokio::test]
    async fn only_keys_that_nobody_asks_for_are_forgotten() {
        let (cache, mut progress) = cache(8);
        cache.get("used", |_| final_answer(1));
        cache.get("unused", |_| final_answer(2));
        until_idle(&cache, &mut progress).await;
        cache.forget_unused();
        cache.get("used", must_not_start);
        cache.forget_unused();
        assert_eq!(cache.get("used", must_not_start), Some(1));
        assert_eq!(cache.get("unused", |_| pending()), None);

        cache.forget_older_than(Duration::from_secs(3600));
        assert_eq!(cache.get("used", must_not_start), Some(1));
        cache.forget_older_than(Duration::ZERO);
        assert_eq!(cache.get("used", |_| pending()), None);
    }

    #[tokio::test]
    async fn a_key_that_is_forgotten_while_its_job_runs_stays_forgotten() {
        let (cache, mut progress) = cache(8);
        cache.get("a", |_| final_answer(1));
        cache.forget_older_than(Duration::ZERO);
        progress.changed().await.unwrap();
        assert_eq!(cache.get("a", |_| pending()), None);
    }
}
