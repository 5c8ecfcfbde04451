//! `get`, `describe`, `logs`, `exec` and `top`, across members.

use crate::support::process::{Daemon, Run};
use crate::support::*;

/// A Deployment with one running pod on each member, and a ConfigMap beside it.
fn running() -> World {
    let world = World::new();
    world.deploy(&[deployment("web", 3, "app:1"), config_map("settings", "v")], EVENLY);
    world.sync(&["--wait"]).exits(0);
    world
}

impl World {
    /// Runs a command line in this world's namespace.
    fn ask(&self, line: &str) -> Run {
        let mut words: Vec<_> = line.split(' ').collect();
        words.splice(1..1, ["-n", &self.name]);
        self.flotilla(&words)
    }

    fn kubectl(&self, line: &str) -> String {
        self.tool("kubectl", &[vec!["--context=member1", "-n", &self.name], line.split(' ').collect()].concat())
    }
}

/// Each line's cells, without those under the `dropped` titles.
fn cells(table: &str, dropped: &[&str]) -> Vec<Vec<String>> {
    let split = |line: &str| {
        line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).map(Into::into).collect::<Vec<String>>()
    };
    let head = split(table.lines().next().unwrap());
    let kept = |line| {
        split(line)
            .into_iter()
            .zip(&head)
            .filter(|(_, title)| !dropped.contains(&&***title))
            .map(|(cell, _)| cell)
            .collect()
    };
    table.lines().map(kept).collect()
}

#[test]
fn get_prints_what_kubectl_prints_for_every_member() {
    let world = running();
    world.members[0].create("someone", &config_map("by-hand", "a"));
    for line in [
        "get deploy",
        "get deployments.apps web -o wide",
        "get po -o wide -l app=web",
        "get cm --sort-by=.data.key --field-selector=metadata.name!=kube-root-ca.crt",
    ] {
        let ours = world.ask(&format!("{line} -C member1")).exits(0).stdout;
        assert_eq!(cells(&ours, &["CLUSTER", "ADOPTION", "AGE"]), cells(&world.kubectl(line), &["AGE"]), "{line}");
    }
    for line in [
        "get all -o name",
        "get deploy/web -o jsonpath={.spec.template.spec.containers[*].image}",
        "get cm -o jsonpath={.items[?(@.data.key==\"a\")].metadata.name}",
    ] {
        assert_eq!(world.ask(&format!("{line} -C member1")).exits(0).stdout.trim(), world.kubectl(line), "{line}");
    }
    let adoption = |line: &str| {
        let rows = cells(&world.ask(line).exits(0).stdout, &[]);
        rows[1..].iter().map(|row| format!("{} {}", row[1], row.last().unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(adoption("get cm settings by-hand"), ["member1 Y", "member1 N", "member2 Y", "member3 Y"]);
    assert_eq!(adoption("get rs"), ["member1 -", "member2 -", "member3 -"]);
    let everywhere = world.ask(&format!(
        "get cm -A --show-labels -l flotilla.dev/fleet={0} --field-selector=metadata.namespace={0}",
        world.name
    ));
    assert_eq!(cells(&everywhere.stdout, &["DATA", "AGE", "LABELS"])[3], [&world.name, "settings", "member3", "Y"]);
    let list = world.ask("get deploy -o json").exits(0).json();
    assert_eq!(documents(&world.ask("get deploy -o yaml").stdout), std::slice::from_ref(&list));
    let last = &list["items"][2];
    let metadata = &list["items"][2]["metadata"];
    assert_eq!([&last["kind"], &metadata["annotations"]["flotilla.dev/cluster"]], ["Deployment", "member3"]);
    assert!(metadata["managedFields"].is_null());

    assert_eq!(
        cells(&world.ask("get clusters member2").exits(0).stdout, &["VERSION"])[1..],
        [["member2", "Push", "True"]]
    );
    let binding = [&world.name, "web-deployment", "True", "True", "member1=1,member2=1,member3=1"];
    assert_eq!(cells(&world.ask("get rb web-deployment").exits(0).stdout, &[])[1..], [binding]);

    assert!(world.ask("get rb settings-configmap -C member2").exits(0).stdout.ends_with(" member1,member2,member3\n"));
    let described = world.ask("describe deploy/web cm/by-hand").exits(0).stdout;
    assert_eq!(
        ["=== Cluster member1", "=== Cluster member3", "1 desired"].map(|words| described.matches(words).count()),
        [2, 1, 3]
    );

    assert_eq!(world.ask("describe po web- -C member1,member2").exits(0).stdout.matches("app:1").count(), 2);
    world.ask("describe po eb-").exits(1).says("no cluster has po/eb-");

    assert_eq!(world.ask("get po,cm --sort-by=.status.phase").exits(0).stderr, "");
    world.ask("get cm --sort-by=.dta.key").exits(0).says("no object has the field that --sort-by names");
    world.ask("get deploymnts").exits(1).says("did you mean `deployments`?");
    world.ask("get deploy absent").exits(1).says("no cluster has deploy/absent in the namespace");
    world.ask("get cronjobs").exits(0).says("Nothing was found");
    world.ask("get po -o jsonpath={.a").exits(2).says("has no `}`");
    world.proxies[1].partition();
    let partial = world.ask("get deploy --no-headers").exits(1).says("warning: member2: ").stdout;
    assert_eq!(
        partial.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>(),
        ["member1", "member3"]
    );
}

#[test]
fn a_long_list_is_read_whole_and_a_watch_outlasts_a_lost_member() {
    let world = World::new();
    let member = world.prepared_member();
    for object in config_maps("many", 510) {
        member.create("someone", &object);
    }
    assert_eq!(world.ask("get cm").exits(0).stdout.matches("\nmany").count(), 510);

    let watch = world.spawn(&["get", "cm", "late", "-w", "-n", &world.name]);
    member.create("someone", &config_map("late", "v"));
    watch.waits_to_say("late   member1   1");
    world.proxies[0].partition();
    watch.waits_to_say("warning: member1");
    member.edit(&config_map("late", ""), "data: {second: v}");
    world.proxies[0].heal();
    watch.waits_to_say("late   member1   2");
    member.edit(&config_map("late", ""), "data: {third: v}");
    watch.waits_to_say("late   member1   3");
    assert_eq!(watch.log().matches("ADOPTION").count(), 1);
    assert_eq!(watch.stop(libc::SIGINT), Some(0));
}

#[test]
fn logs_merge_a_workloads_pods_and_follow_new_ones() {
    let world = running();
    let pod = object("v1", "Pod", "", "");
    for proxy in &world.proxies {
        proxy.inject(|request| request.path.contains("/log?").then_some(Fault::Text("one\ntwo")));
    }
    let name = |member: usize| world.members[member].list(&pod)[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let merged = world.ask("logs deploy/web --tail=2").exits(0).stdout;
    let mut lines: Vec<_> = merged.lines().collect();
    lines.sort();
    let expected =
        (0..3).flat_map(|index| ["one", "two"].map(|line| format!("[{}/{}/app] {line}", MEMBERS[index], name(index))));
    assert_eq!(lines, expected.collect::<Vec<_>>());
    assert!(world.proxies[2].requests().iter().any(|request| request.path.contains("/log?tailLines=2&")));
    assert_eq!(world.ask(&format!("logs {}", name(1))).exits(0).stdout, "one\ntwo\n");
    world.ask("logs deploy/web -f -c other").exits(1).says("no such container");
    world.ask("logs cm/settings").exits(1).says("has no pods");

    world.members[0].create("someone", &job("once", ""));
    eventually("the Job is done", || world.members[0].get(&job("once", ""))["status"]["succeeded"] == 1);
    let pods = world.ask("get po -l job-name=once -o name").stdout;
    assert_eq!(world.ask(&format!("logs -f {}", pods.trim())).exits(0).stdout, "one\ntwo\n");

    let follower = world.spawn(&["logs", "-f", "-l", "app=web", "-n", &world.name]);
    eventually("each pod is read", || follower.log().matches("] two").count() == 3);
    follower.waits_to_say("/app: the log broke off, and its lines have no times");
    world.members[2].edit(&deployment("web", 0, ""), "spec: {replicas: 2}");
    eventually("the new pod is read", || follower.log().matches("] two").count() == 4);
    assert_eq!(follower.stop(libc::SIGINT), Some(0));
}

/// What `logs` has printed, without its own words.
fn log_lines(follower: &Daemon) -> Vec<String> {
    let is_logged = |line: &&str| !line.starts_with("warning: ") && !line.starts_with("note: ");
    follower.log().lines().filter(is_logged).map(String::from).collect()
}

#[test]
fn a_followed_log_recovers_from_whatever_a_restarting_server_does() {
    type PathFilter = fn(&str) -> bool;
    let world = running();
    let proxy = &world.proxies[0];
    let is_log = |path: &str| path.contains("/log?");
    let is_pod = |path: &str| path.contains("/pods/") && !path.contains("/log?");
    let mut lines = Vec::new();
    let mut text = String::new();
    // Adds a line to the log. The first request that is `chosen` gets `fault`, and each stream goes silent at its end.
    let mut write = |line: &str, chosen: PathFilter, mut fault: Option<Fault>| {
        text += &format!("2030-01-01T00:00:{:02}Z {line}\n", lines.len());
        lines.push(line.to_owned());
        // The kubelet starts at the second of the last line that was read.
        let newest: Vec<_> = text.split_inclusive('\n').skip(lines.len().saturating_sub(2)).collect();
        let served: &'static str = newest.concat().leak();
        proxy.inject(move |request| {
            let injected = fault.take_if(|_| chosen(&request.path));
            injected.or(is_log(&request.path).then_some(Fault::TextThenSilence(served)))
        });
    };
    write("at first", is_log, None);
    let earlier_requests = proxy.requests().len();
    // With this timeout, no wait of the usual length ends before the test does.
    let words = format!("logs -f deploy/web -C member1 --prefix=false --request-timeout=1h -n {}", world.name);
    let follower = world.spawn(&words.split(' ').collect::<Vec<_>>());
    follower.waits_to_say("at first");

    // The log's connection dies with no sign, and only the watch learns of the outage.
    write("after a dead connection", is_log, None);
    eventually("the pods are watched", || {
        proxy.requests()[earlier_requests..].iter().any(|request| request.path.contains("watch=true"))
    });
    proxy.cut_only(|request| request.path.contains("watch=true"));
    follower.waits_to_say("after a dead connection");

    let faults: [(&str, PathFilter, Fault); 8] = [
        ("after a log that never answers", is_log, Fault::Hang),
        ("after a pod that never answers", is_pod, Fault::Hang),
        ("after a silent stream", is_log, Fault::TextThenSilence("")),
        ("after roles that are not loaded", is_pod, Fault::Status(403)),
        ("after a proxy's 404", is_pod, Fault::Status(404)),
        ("after another silent stream", is_log, Fault::TextThenSilence("")),
        ("after a kubelet's 404", is_log, Fault::Status(404)),
        ("after a kubelet's 400", is_log, Fault::Status(400)),
    ];
    for (line, chosen, fault) in faults {
        write(line, chosen, Some(fault));
        proxy.cut_only(|request| request.path.contains("/log?"));
        follower.waits_to_say(line);
    }
    assert_eq!(log_lines(&follower), lines);
    for words in ["no answer within 5s; trying again", "injected 403; trying again", "/app: the log is open again"] {
        follower.waits_to_say(words);
    }
    assert_eq!(follower.stop(libc::SIGINT), Some(0));
}

#[test]
fn a_followed_log_goes_on_from_its_last_line_after_a_cut_a_refusal_and_silence() {
    const FIRST: &str = "2030-01-01T00:00:01.1Z one\n2030-01-01T00:00:01.2Z two\n2030-01-01T00:00:01.2Z thr";
    const LATER: &str = "2030-01-01T00:00:01.1Z one\n2030-01-01T00:00:01.2Z two\n2030-01-01T00:00:01.2Z three\n";
    let world = running();
    let serve =
        |text| world.proxies[0].inject(move |request| request.path.contains("/log?").then_some(Fault::Text(text)));
    world.proxies[0].inject(|request| request.path.contains("/log?").then_some(Fault::Status(503)));
    let follower = world.spawn(&[
        "logs",
        "-f",
        "deploy/web",
        "-C",
        "member1",
        "--prefix=false",
        "--request-timeout=3s",
        "-n",
        &world.name,
    ]);
    follower.waits_to_say("/app: injected 503; trying again");
    serve(FIRST);
    follower.waits_to_say("two");
    world.proxies[0].inject(|request| request.path.contains("/log?").then_some(Fault::Status(500)));
    follower.waits_to_say("/app: injected 500; trying again");
    world.proxies[0].inject(|request| request.path.contains("/log?").then_some(Fault::TextThenSilence(FIRST)));
    let opened = || world.proxies[0].requests().iter().filter(|request| request.path.contains("/log?")).count();
    let before = opened();
    eventually("it is opened again", || opened() > before);
    serve(LATER);
    follower.waits_to_say("three");
    assert_eq!(log_lines(&follower), ["one", "two", "three"]);
    let last = world.proxies[0].requests().into_iter().rfind(|request| request.path.contains("/log?")).unwrap();
    assert!(last.path.contains("sinceTime=2030-01-01T00%3A00%3A01Z&"), "{}", last.path);
    assert_eq!(follower.stop(libc::SIGINT), Some(0));
}

#[test]
fn exec_runs_only_when_the_member_is_certain() {
    let world = running();
    let attempts = || {
        world
            .proxies
            .each_ref()
            .map(|proxy| proxy.requests().iter().any(|request| request.path.contains("/exec?command=date")))
    };
    world.ask("exec deploy/web -- date").exits(1).says("is on member1, member2, member3; choose one with -C");
    world.write_text("clusters.json", "{");
    world.ask("exec deploy/web -C member1 -- date").exits(1).says("may be missing or mistaken");
    world.git(&["checkout", "clusters.json"]);
    world.proxies[0].partition();
    world.proxies[1].partition();
    world.ask("exec deploy/web -- date").exits(1).says("may be elsewhere");
    assert_eq!(attempts(), [false; 3]);
    // The simulated node has no kubelet to answer.
    world.proxies[2].inject(|request| request.path.contains("/exec?").then_some(Fault::Status(403)));
    world.ask("exec deploy/web -C member3 -- date").exits(1);
    assert_eq!(attempts(), [false, false, true]);
}

#[test]
fn top_sums_containers_and_names_a_member_without_metrics() {
    let world = World::new();
    let pods = r#"{"metadata": {}, "items": [
        {"metadata": {"name": "small"}, "containers": [{"usage": {"cpu": "1500000n", "memory": "2048Ki"}}]},
        {"metadata": {"name": "large"}, "containers": [{"usage": {"cpu": "1", "memory": "1Gi"}}, {"usage": {"cpu": "5m"}}]}]}"#;
    world.proxies[0].inject(move |request| request.path.contains("metrics.k8s.io").then_some(Fault::Text(pods)));
    let printed = world.ask("top pods --sort-by cpu").exits(1).says("member2: it has no metrics API").stdout;
    assert_eq!(cells(&printed, &[])[1..], [["large", "member1", "1005m", "1024Mi"], ["small", "member1", "2m", "2Mi"]]);
}

#[test]
fn kubectl_runs_it_as_a_plugin_and_bash_completes_it() {
    let repo = Repo::new();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_flotilla"), repo.path("home/kubectl-flotilla")).unwrap();
    assert!(
        repo.tool("bash", &["-c", "PATH=$HOME:$PATH kubectl flotilla get --help"])
            .contains("Usage: kubectl flotilla get")
    );
    let completing = "source <(~/kubectl-flotilla completion bash); COMP_WORDS=(flotilla des); COMP_CWORD=1; \
        _flotilla flotilla des flotilla; echo ${COMPREPLY[*]}";
    assert_eq!(repo.tool("bash", &["-c", completing]), "describe");
}
