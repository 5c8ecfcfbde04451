//! `demo`: a sandbox fleet, a Git remote made from the examples, and a reconciler that deploys the one to the other.
//!
//! Everything is kept in one folder. `demo stop` and `demo start` reach the running demo through files in that folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_cluster::client::{Access, Credentials, HubAccess};
use flotilla_cluster::protocol::agent_token::AgentKey;
use flotilla_cluster::search::{self, Search};
use flotilla_core::time::Period;
use flotilla_repo::source::{Address, SourceOptions};
use flotilla_system::programs::{self, create_private_folder, write_private};
use flotilla_system::secret::{Secret, random_text};
use flotilla_system::tasks::Background;
use include_dir::{Dir, include_dir};
use tokio::time::{Instant, sleep};

use crate::agent;
use crate::cli::exit::{Exit, Usage};
use crate::cli::flags::agent_key::registration_token;
use crate::cli::flags::common::{StateDirFlag, TimeoutFlag};
use crate::cli::flags::loading::{ChartFlags, LoadFlags};
use crate::cli::flags::logging::LogFlags;
use crate::cli::flags::shared::Shared;
use crate::cli::local_hub;
use crate::cli::output::{print, say};
use crate::cli::signals::stop_signal;
use crate::reconciler::{self, Settings, SharedState};
use crate::sandbox::{MemberSpec, Sandbox};
use crate::server::{self, AgentAdmission, Listener, ServerSettings};
use crate::status::{StoreKind, StoreOptions};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples-repo");
/// Each member's name and number of nodes.
const MEMBERS: [(&str, u32); 3] = [("member1", 3), ("member2", 2), ("member3", 2)];
/// The only things in its folder that the demo creates, and so the only ones that it deletes.
const CONTENTS: [&str; 5] = ["sandbox", "fleet.git", "fleet", "state", "requests"];
const LOCK_FILE: &str = "flotilla-demo.lock";
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    folder: Shared<FolderFlags>,
    #[command(flatten)]
    load: Shared<LoadFlags>,
    #[command(flatten)]
    charts: Shared<ChartFlags>,
    #[command(flatten)]
    log: Shared<LogFlags>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Kill one member of the running demo, to watch failover
    Stop(MemberArgs),
    /// Bring a stopped member back
    Start(MemberArgs),
}

#[derive(clap::Args)]
struct MemberArgs {
    /// member1, member2 or member3
    member: String,
    #[command(flatten)]
    folder: Shared<FolderFlags>,
    #[command(flatten)]
    timeout: Shared<TimeoutFlag>,
}

#[derive(clap::Args)]
struct FolderFlags {
    /// An empty folder for the demo's files, which are deleted when it stops [default: `demo` in the state folder]
    #[arg(long, env = "FLOTILLA_DEMO_DIR", value_name = "FOLDER")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    state: Shared<StateDirFlag>,
}

impl FolderFlags {
    fn path(&self) -> Result<PathBuf> {
        let folder = match &self.dir {
            Some(folder) => folder.clone(),
            None => self.state.folder()?.join("demo"),
        };
        Ok(std::path::absolute(folder)?)
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    match &args.action {
        Some(Action::Stop(args)) => request(args, "stop").await?,
        Some(Action::Start(args)) => request(args, "start").await?,
        None => {
            let folder = args.folder.path()?;
            let _lock = lock_folder(&folder)?;
            // After a failure the folder is not cleared, since the logs in it are worth keeping.
            run_until_stopped(&args, &folder).await?;
            clear(&folder)?;
        }
    }
    Ok(Exit::Success)
}

/// Takes the folder for this process, and removes what an earlier demo left in it.
fn lock_folder(folder: &Path) -> Result<File> {
    create_private_folder(folder)?;
    let is_ours = folder.join(LOCK_FILE).exists() || folder.read_dir()?.next().is_none();
    ensure!(is_ours, "{} is not empty; choose another folder with --dir", folder.display());
    let lock = File::create(folder.join(LOCK_FILE))?;
    lock.try_lock().ok().with_context(|| {
        format!("a demo is running in {}; stop it, or choose another folder with --dir", folder.display())
    })?;
    clear(folder)?;
    Ok(lock)
}

fn clear(folder: &Path) -> Result<()> {
    for name in CONTENTS {
        let path = folder.join(name);
        if path.exists() {
            std::fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

async fn run_until_stopped(args: &Args, folder: &Path) -> Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    create_repository(folder)?;
    say("Starting three Kubernetes control planes on this machine. Their nodes are simulated: no container runs.");
    let members = MEMBERS.map(|(name, nodes)| MemberSpec { name: name.into(), nodes });
    let sandbox_folder = folder.join("sandbox");
    let mut sandbox = tokio::select! {
        started = Sandbox::start(&sandbox_folder, &members) => started?,
        () = &mut stop => return Ok(()),
    };
    let listener = Listener::bind(None, None).await?;
    print(&instructions(folder, &sandbox, &listener.url)?)?;
    let local_login = local_hub::start_login(&args.folder.state, args.log.format(), &listener.url)?;

    let credentials = Credentials { kubeconfig: Some(sandbox.kubeconfig()), ..Credentials::default() };
    let access = Arc::new(Access::with(credentials));
    let key = AgentKey::new(&random_text()?)?;
    let agent = agent_settings(folder, &access, &key, &listener.url)?;
    let state = SharedState::new(reconciler_settings(args, folder, access)?)?;
    let serving = ServerSettings {
        request_rate: server::DEFAULT_REQUEST_RATE,
        agents: Some(AgentAdmission { key, credential_lifetime: AgentAdmission::DEFAULT_LIFETIME }),
        local_login: Some(local_login),
        ..Default::default()
    };

    let mut views = state.views();
    let _agent = Background::spawn(async move {
        // The hub knows the agent's Cluster only once it has read the repository.
        drop(views.wait_for(|view| view.snapshot.is_some()).await);
        agent::run(agent, Default::default()).await;
    });
    let _server = server::serve(listener, serving, state.clone());
    tokio::select! {
        result = reconciler::run(state, Duration::from_secs(30), stop) => result,
        result = serve_requests(folder, &mut sandbox) => result,
    }
}

fn reconciler_settings(args: &Args, folder: &Path, access: Arc<Access>) -> Result<Settings> {
    let address = Address::Local(folder.join("fleet.git").canonicalize()?);
    Ok(Settings {
        repo: reconciler::RepoSettings {
            source: SourceOptions::new(address, folder.join("state")),
            load: args.load.settings(),
            charts: args.charts.access(Some(folder.join("state"))),
            path: String::new(),
        },
        status: StoreOptions {
            form: StoreKind::Git,
            branch: None,
            namespace: None,
            access: access.clone(),
            relist_after: Duration::MAX,
        },
        daemon: reconciler::DaemonSettings {
            takes_agents: true,
            search: Some(Search::new(access.clone(), search::DEFAULT_MEMORY)),
            ..Default::default()
        },
        access,
        prune: reconciler::PruneSettings { brake: Default::default(), trust_trailer: true, allow_prune: false },
        lease_duration: reconciler::DEFAULT_LEASE.0,
    })
}

/// member3 is a Pull cluster. Its agent runs in this process, and reaches the hub over HTTP like any other.
fn agent_settings(folder: &Path, access: &Access, key: &AgentKey, url: &url::Url) -> Result<agent::Settings> {
    let cluster = "member3".to_owned();
    let token_file = folder.join("state/agent-token");
    write_private(&token_file, registration_token(key, &access.fleet, &cluster, Period::seconds(3600)))?;
    Ok(agent::Settings {
        hub: HubAccess { url: url.clone(), ca_file: None, token: Some(Secret::File(token_file)) },
        access: Arc::new(Access::with(Credentials {
            host_context: Some(cluster.clone()),
            ..access.credentials.clone()
        })),
        namespace: Some("kube-system".into()),
        cluster,
    })
}

/// Makes the bare remote `fleet.git`, and `fleet`, a clone of it for the user to edit.
fn create_repository(folder: &Path) -> Result<()> {
    let program = programs::on_path("git").context("the demo needs `git` on PATH")?;
    let clone = folder.join("fleet");
    create_private_folder(&clone)?;
    EXAMPLES.extract(&clone)?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.current_dir(&clone).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
        command.args(["-c", "commit.gpgSign=false", "-c", "core.hooksPath=/dev/null"]);
        programs::output(command.args(arguments), b"", Duration::from_secs(60))
    };
    git(&["init", "--bare", "--initial-branch=main", "../fleet.git"])?;
    git(&["init", "--initial-branch=main"])?;
    for (key, fallback) in [("user.name", "Flotilla demo"), ("user.email", "demo@localhost")] {
        if git(&["config", key]).is_err() {
            git(&["config", key, fallback])?;
        }
    }
    git(&["remote", "add", "origin", &folder.join("fleet.git").to_string_lossy()])?;
    git(&["add", "."])?;
    git(&["commit", "--message=Open the shop"])?;
    git(&["push", "--set-upstream", "origin", "main"])?;
    Ok(())
}

fn instructions(folder: &Path, sandbox: &Sandbox, dashboard: &url::Url) -> Result<String> {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let program = std::env::current_exe()?;
    Ok(format!(
        "
The demo is running. Its dashboard is at {dashboard}

In another terminal:

  export KUBECONFIG={} FLOTILLA_HUB={dashboard}
  export FLOTILLA_DEMO_DIR={} PATH={}:\"$PATH\"
  cd {}

Push a change, and see it arrive:

  perl -pi -e 's/storefront:1.0/storefront:1.1/' shop/storefront.yaml
  git commit -am 'Release storefront 1.1' && git push
  flotilla status
  flotilla search kind:Pod image:storefront

Lose a cluster, and get it back:

  flotilla demo stop member2
  flotilla demo start member2

Ctrl-C here stops the demo and deletes its files.

",
        quoted(&sandbox.kubeconfig()),
        quoted(folder),
        quoted(program.parent().unwrap_or(&program)),
        quoted(&folder.join("fleet")),
    ))
}

/// `demo stop` and `demo start` leave a file named after the member, and wait until it is gone.
async fn serve_requests(folder: &Path, sandbox: &mut Sandbox) -> Result<()> {
    loop {
        for (member, _) in MEMBERS {
            let file = folder.join("requests").join(member);
            match std::fs::read_to_string(&file).as_deref() {
                Ok("stop") => sandbox.stop(member)?,
                Ok(_) => sandbox.resume(member).await?,
                Err(_) => continue,
            }
            std::fs::remove_file(file)?;
        }
        sleep(POLL).await;
    }
}

/// Has the running demo do `action`, which is `stop` or `start`, to a member.
async fn request(args: &MemberArgs, action: &str) -> Result<()> {
    let folder = args.folder.path()?;
    let member = args.member.as_str();
    if !MEMBERS.iter().any(|(name, _)| *name == member) {
        bail!(Usage(format!("the demo has no `{member}`; it has member1, member2 and member3")));
    }
    let is_running = || File::open(folder.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err());
    ensure!(is_running(), "no demo is running in {}; start one with `flotilla demo`", folder.display());
    let file = folder.join("requests").join(member);
    let deadline = Instant::now() + args.timeout.duration();
    write_private(&file, action)?;
    while file.exists() {
        if !is_running() || Instant::now() > deadline {
            bail!("the demo did not {action} {member}; look at its terminal");
        }
        sleep(POLL).await;
    }
    say(format_args!("{member} is {}.", if action == "stop" { "stopped" } else { "running" }));
    Ok(())
}
