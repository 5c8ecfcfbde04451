//! Asking the source for news: once, or for good.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{Loaded, Revisions, Settings};
use crate::member::Background;
use crate::source::{Address, Revision};

/// A folder is read once it has been quiet for this long, since editors and checkouts remove files before they write them.
const FOLDER_QUIET: Duration = Duration::from_millis(300);

/// What the source has to say.
pub enum News {
    Revision(Loaded),
    /// The revision to use if none is in force.
    Fallback(Loaded),
    Trouble(Option<String>),
}

/// Fetches once. `has_force` says whether some revision is in force already.
pub fn fetch(revisions: &mut Revisions, settings: &Settings, has_force: bool) -> Vec<News> {
    let next = revisions.next().and_then(|next| {
        ensure!(
            next.as_ref().is_none_or(|next| next.revision.branch != settings.status.branch),
            "the status branch cannot be the deployed branch"
        );
        Ok(next)
    });
    let mut news = vec![News::Trouble(next.as_ref().err().map(|error| format!("{error:#}")))];
    let next = next.ok().flatten();
    let is_usable = has_force
        || next.as_ref().is_some_and(|next| {
            next.assemble_to_deploy(&Default::default(), settings.access.cluster_api.is_some()).is_ok()
        });
    news.extend(next.map(News::Revision));
    news.extend((!is_usable).then(|| revisions.last_good()).flatten().map(News::Fallback));
    news
}

/// Whether a revision is in force, and the one that the last news put there.
type InForce = (bool, Option<Revision>);

/// Fetches at each interval, and at once when a local source changes or `touched` is notified.
pub fn poll(
    mut revisions: Revisions,
    settings: &Arc<Settings>,
    interval: Duration,
    touched: Arc<Notify>,
) -> (mpsc::Receiver<Vec<News>>, watch::Sender<InForce>, Background) {
    let ((sender, inbox), (in_force, mut answers)) = (mpsc::channel(1), watch::channel::<InForce>((false, None)));
    let settings = settings.clone();
    let (toucher, is_folder) = (touched.clone(), matches!(settings.source.address, Address::Folder(_)));
    let watch = revisions.source.watch(move || toucher.notify_one());
    let watch = watch.inspect_err(|error| tracing::warn!("cannot watch the source, so it is only polled: {error:#}"));
    let poller = Background::spawn(async move {
        let _watch = watch;
        loop {
            let (settings, has_force) = (settings.clone(), answers.borrow().0);
            let fetched = spawn_blocking(move || (fetch(&mut revisions, &settings, has_force), revisions)).await;
            let (news, returned) = fetched.expect("fetching does not panic");
            revisions = returned;
            if sender.send(news).await.is_err() || answers.changed().await.is_err() {
                return;
            }
            let pinned = answers.borrow_and_update().1.clone();
            if let Some(Err(error)) = pinned.map(|revision| revisions.pin(&revision)) {
                tracing::warn!("{error:#}");
            }
            let _ = timeout(interval, touched.notified()).await;
            let quiet = async { while is_folder && timeout(FOLDER_QUIET, touched.notified()).await.is_ok() {} };
            tokio::select! {
                () = quiet => {}
                () = sleep(interval.max(FOLDER_QUIET * 10)) => {}
            }
        }
    });
    (inbox, in_force, poller)
}
