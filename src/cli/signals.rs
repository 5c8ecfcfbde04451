//! The signals that ask a command to stop.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that ends at the first SIGINT, SIGTERM or SIGHUP. A second signal ends the process at once.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (sender, stopped) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut sender = Some(sender);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            let Some(sender) = sender.take() else { std::process::exit(130) };
            // The command may have stopped listening already.
            let _ = sender.send(());
        }
    });
    Ok(async { drop(stopped.await) })
}
