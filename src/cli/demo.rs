//! A sandbox fleet, a Git remote made from the examples, and `run` against them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use tokio::time::sleep;

use super::flags::Common;
use super::output::{print, say};
use super::{Usage, Verdict, stop_signal};
use crate::agent;
use crate::api::ticket::AgentKey;
use crate::api::time::Period;
use crate::load::helm::ChartAccess;
use crate::member::{Access, Background, HubAccess};
use crate::programs::{self, create_private_folder, write_private};
use crate::reconciler::{self, Hub, Settings};
use crate::sandbox::{MemberSpec, Sandbox};
use crate::search::{self, Search};
use crate::server::{self, AgentTerms, Listener, ServerSettings};
use crate::source::{Address, SourceOptions};
use crate::status::{DEFAULT_BRANCH, Form, StoreOptions};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples-repo");
const MEMBERS: [(&str, u32); 3] = [("member1", 3), ("member2", 2), ("member3", 2)];
/// The only things in its folder that the demo creates, and so the only ones that it deletes.
const CONTENTS: [&str; 5] = ["sandbox", "fleet.git", "fleet", "state", "requests"];
const LOCK_FILE: &str = "flotilla-demo.lock";
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// An empty folder for the demo's files, which are deleted when it stops [default: `demo` in the state folder]
    #[arg(long, global = true, env = "FLOTILLA_DEMO_DIR", value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Kill one member of the running demo, to watch failover
    Stop {
        /// member1, member2 or member3
        member: String,
    },
    /// Bring a stopped member back
    Start {
        /// member1, member2 or member3
        member: String,
    },
}

pub async fn run(args: Args, common: &Common) -> Result<Verdict> {
    let folder =
        std::path::absolute(args.dir.clone().map_or_else(|| common.state_dir().map(|state| state.join("demo")), Ok)?)?;
    match &args.action {
        Some(Action::Stop { member }) => request(&folder, member, "stop", common).await?,
        Some(Action::Start { member }) => request(&folder, member, "start", common).await?,
        None => {
            let _lock = claim(&folder)?;
            let result = host(&folder, common).await;
            // After a failure the logs are worth keeping.
            result.and_then(|()| clear(&folder))?
        }
    }
    Ok(Verdict::Fine)
}

fn claim(folder: &Path) -> Result<File> {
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
    Ok(CONTENTS
        .iter()
        .map(|name| folder.join(name))
        .filter(|path| path.exists())
        .try_for_each(std::fs::remove_dir_all)?)
}

async fn host(folder: &Path, common: &Common) -> Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    create_repository(folder)?;
    say("Starting three Kubernetes control planes on this machine. Their nodes are simulated: no container runs.");
    let (members, home) =
        (MEMBERS.map(|(name, nodes)| MemberSpec { name: name.into(), nodes }), folder.join("sandbox"));
    let mut sandbox = tokio::select! {
        started = Sandbox::start(&home, &members) => started?,
        () = &mut stop => return Ok(()),
    };
    let listener = Listener::bind(None, None).await?;
    print(&instructions(folder, &sandbox, &listener.url)?)?;
    let address = Address::Local(folder.join("fleet.git").canonicalize()?);
    let access = Arc::new(Access { kubeconfig: Some(sandbox.kubeconfig()), ..Access::default() });
    let key = AgentKey::new(&programs::random_text()?)?;
    let agent = agent_settings(folder, &access, &key, &listener.url)?;
    let settings = Settings {
        source: SourceOptions::new(address, folder.join("state")),
        load: common.load_settings(),
        charts: ChartAccess { cache: Some(folder.join("state/charts")), ..common.chart_access() },
        path: String::new(),
        status: StoreOptions {
            form: Form::Git,
            branch: DEFAULT_BRANCH.into(),
            namespace: None,
            access: access.clone(),
            relist_after: Duration::MAX,
        },
        takes_agents: true,
        search: Some(Search::new(access.clone(), search::DEFAULT_MEMORY)),
        access,
        brake: Default::default(),
        trust_trailer: true,
        allow_prune: false,
        forge: None,
        notify: Default::default(),
    };
    let agents = Some(AgentTerms { key, credential_lifetime: AgentTerms::DEFAULT_LIFETIME });
    let (hub, serving) = (
        Hub::new(settings)?,
        ServerSettings { request_rate: server::DEFAULT_REQUEST_RATE, agents, ..Default::default() },
    );
    let mut views = hub.views();
    let _agent = Background::spawn(async move {
        drop(views.wait_for(|view| view.snapshot.is_some()).await);
        agent::run(agent, Default::default()).await;
    });
    let _server = server::serve(listener, serving, hub.clone());
    tokio::select! {
        result = reconciler::run(hub, Duration::from_secs(30), stop) => result,
        result = serve_requests(folder, &mut sandbox) => result,
    }
}

/// member3 is a Pull cluster. Its agent runs in this process, and reaches the hub over HTTP like any other.
fn agent_settings(folder: &Path, access: &Access, key: &AgentKey, url: &url::Url) -> Result<agent::Settings> {
    let (cluster, token_file) = ("member3".to_owned(), folder.join("state/agent-token"));
    write_private(&token_file, super::agent::token(key, &access.fleet, &cluster, Period::seconds(3600)))?;
    Ok(agent::Settings {
        hub: HubAccess { url: url.clone(), ca_file: None, token: Some(programs::Secret::File(token_file)) },
        access: Arc::new(Access { host_context: Some(cluster.clone()), ..access.clone() }),
        namespace: Some("kube-system".into()),
        cluster,
    })
}

fn create_repository(folder: &Path) -> Result<()> {
    let (program, clone) = (programs::on_path("git").context("the demo needs `git` on PATH")?, folder.join("fleet"));
    create_private_folder(&clone)?;
    EXAMPLES.extract(&clone)?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command.current_dir(&clone).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").args([
            "-c",
            "commit.gpgSign=false",
            "-c",
            "core.hooksPath=/dev/null",
        ]);
        programs::output(command.args(arguments), b"", Duration::from_secs(60))
    };
    git(&["init", "--bare", "--initial-branch=main", "../fleet.git"])?;
    git(&["init", "--initial-branch=main"])?;
    for (key, fallback) in [("user.name", "Flotilla demo"), ("user.email", "demo@localhost")] {
        git(&["config", key]).or_else(|_| git(&["config", key, fallback]))?;
    }
    git(&["remote", "add", "origin", &folder.join("fleet.git").to_string_lossy()])?;
    git(&["add", "."])?;
    git(&["commit", "--message=Open the shop"])?;
    git(&["push", "--set-upstream", "origin", "main"]).map(drop)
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

async fn request(folder: &Path, member: &str, action: &str, common: &Common) -> Result<()> {
    if !MEMBERS.iter().any(|(name, _)| *name == member) {
        return Err(Usage(format!("the demo has no `{member}`; it has member1, member2 and member3")).into());
    }
    let is_running = || File::open(folder.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err());
    ensure!(is_running(), "no demo is running in {}; start one with `flotilla demo`", folder.display());
    let (file, deadline) = (folder.join("requests").join(member), tokio::time::Instant::now() + common.timeout.0);
    write_private(&file, action)?;
    while file.exists() {
        if !is_running() || tokio::time::Instant::now() > deadline {
            bail!("the demo did not {action} {member}; look at its terminal");
        }
        sleep(POLL).await;
    }
    say(format_args!("{member} is {}.", if action == "stop" { "stopped" } else { "running" }));
    Ok(())
}
