//! Blocking calls with a deadline, over an asynchronous client.

use std::fmt::Display;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use super::{Result, Trouble, Verdict};
use crate::host::Signal;
use crate::sink::hdfs::access::Access;

/// How long calls go on once the sink is asked to stop. The next start finishes what they leave.
const GRACE: Duration = Duration::from_secs(4);

/// Dropping it ends the client's background tasks, and with them its connections and leases.
pub(in crate::sink::hdfs) struct Remote {
    runtime: Option<Runtime>,
    /// What messages put before a path.
    root: String,
    timeout: Duration,
    wake: Signal,
}

impl Remote {
    pub fn new(root: String, access: &Access) -> Result<Remote> {
        // reqwest finds its cryptography through this default. A second installation is refused.
        #[allow(deprecated, reason = "the alternative, which adds post-quantum keys, needs aws-lc")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(|error| Trouble::new(Verdict::Unclear, error))?;
        Ok(Remote {
            runtime: Some(runtime),
            root,
            timeout: access.timeout,
            wake: access.wake.clone(),
        })
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is only taken on drop")
    }

    /// `judge` gives an error's verdict and its text.
    pub fn call<T, E>(
        &self,
        action: &str,
        path: &str,
        judge: fn(E) -> (Verdict, String),
        call: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        let stopped = async {
            while self.wake.stop_asked().is_none_or(|asked| asked.elapsed() < GRACE) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        let answer = self.runtime().block_on(async {
            tokio::select! {
                biased;
                () = stopped => Err((Verdict::Unclear, "the sink is stopping".to_owned())),
                answer = call => answer.map_err(judge),
                () = sleep(self.timeout) => {
                    let cause = format!("no answer within `hdfs.callTimeout`, {:?}", self.timeout);
                    Err((Verdict::Unclear, cause))
                }
            }
        });
        answer.map_err(|(verdict, cause)| self.trouble(verdict, action, path, cause))
    }

    pub fn trouble(
        &self,
        verdict: Verdict,
        action: &str,
        path: &str,
        cause: impl Display,
    ) -> Trouble {
        let place = format!("{}/{}", self.root, path.trim_start_matches('/'));
        // Java's exceptions come with their stack traces.
        let cause = cause.to_string();
        let lines = cause.lines().take_while(|line| !line.starts_with('\t'));
        let cause = Vec::from_iter(lines).join(" ").replace(char::is_control, " ");
        Trouble::new(verdict, format_args!("cannot {action} {place:?}: {cause}"))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        // A name lookup may be stuck on one of its threads.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
