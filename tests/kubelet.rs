//! Logs and exec against a real kubelet and real containers.

use crate::serving::{OPERATOR, VIEWER, give_tokens};
use crate::support::node::{SHELL_IMAGE, with_real_node};
use crate::support::*;

pub fn talker(name: &str, replicas: u32) -> Value {
    let mut talker =
        with(deployment(name, replicas, SHELL_IMAGE), "spec: {template: {spec: {terminationGracePeriodSeconds: 0}}}");
    let script = "echo started $HOSTNAME; touch /said; exec tail -f /said";
    talker["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    talker
}

/// Makes every operator an administrator, through the proxy.
pub fn trust_operators() -> Value {
    let rules =
        "roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: 'flotilla:operators'}]";
    object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "operators", rules)
}

/// Has a talker's container print `line`, by typing it into a shell there that then exits with `code`.
#[track_caller]
fn make_say(repo: &Repo, pod: &str, line: &str, code: i32) {
    // containerd closes an exec's input as soon as its output closes. Without the `exit`, the shell would replace itself
    // with `cat`, whose output is the file, and the line could be lost on its way in.
    let script = format!("cat >>/said; exit {code}");
    let words = ["exec", "-i", pod, "--", "sh", "-c", &script];
    repo.attempt(env!("CARGO_BIN_EXE_flotilla"), &words, &format!("{line}\n")).exits(code);
    // After this, a line that `logs -f` does not show is the fault of `logs -f`.
    eventually(&format!("the container prints {line:?}"), || repo.flotilla(&["logs", pod]).stdout.contains(line));
}

/// If the test fails while this exists, prints where a followed log's lines may have got stuck.
struct LogDiagnosis<'a> {
    repo: &'a Repo,
    pod: &'a str,
}

impl Drop for LogDiagnosis<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let pod = self.pod;
        for line in [
            "date -u".to_owned(),
            "kubectl get pods --request-timeout=5s".to_owned(),
            "tail /var/log/pods/*/app/*.log".to_owned(),
            format!("timeout 5 kubectl logs {pod} --follow --timestamps"),
            "ss --tcp --processes --info | grep -A1 '\"flotilla\"'".to_owned(),
            "tail -n 15 ../sandbox/real.kube-apiserver.log ../kubelet.log | cut -c 1-300".to_owned(),
        ] {
            let run = self.repo.attempt("sh", &["-c", &line], "");
            eprintln!("--- {line}\n{}{}", run.stdout, run.stderr);
        }
    }
}

#[test]
#[ignore = "heavy: needs root, containerd and runc; run with --ignored"]
fn logs_and_exec_reach_real_containers_directly_through_the_proxy_and_through_an_agent() {
    with_real_node(&[], |node| {
        let repo = &mut node.repo;
        let web = talker("web", 2);
        repo.write_objects("all.json", &[cluster("real"), named_policy(&web, "placement: {}"), web]);
        repo.push("Deploy");
        repo.sync(&["--wait"]).exits(0);
        let printed = repo.flotilla(&["logs", "deploy/web"]).exits(0).stdout;
        let pods: Vec<_> = printed.lines().map(|line| line.rsplit(' ').next().unwrap()).collect();
        assert!(
            pods.len() == 2 && pods.iter().all(|pod| printed.contains(&format!("[real/{pod}/app] started {pod}\n"))),
            "{printed}"
        );

        let program = env!("CARGO_BIN_EXE_flotilla");
        let following = repo.spawn(&["logs", "deploy/web", "-f"]);
        let diagnosis = LogDiagnosis { repo, pod: pods[0] };
        make_say(repo, pods[0], "typed in", 7);
        following.waits_to_say(&format!("[real/{}/app] typed in", pods[0]));
        node.sandbox.stop("real").unwrap();
        following.waits_to_say(&format!("warning: real/{}/app: ", pods[0]));
        RUNTIME.block_on(node.sandbox.resume("real")).unwrap();
        node.sandbox.start_controllers("real").unwrap();
        make_say(repo, pods[0], "still here", 0);
        following.waits_to_say(&format!("[real/{}/app] still here", pods[0]));
        following.waits_to_say(&format!("real/{}/app: the log is open again", pods[0]));
        make_say(repo, pods[0], "and later", 0);
        following.waits_to_say(&format!("[real/{}/app] and later", pods[0]));
        let counts = ["] started", "] typed in", "] still here"].map(|words| following.log().matches(words).count());
        assert_eq!(counts, [2, 1, 1]);
        drop(diagnosis);
        let on_terminal = format!("{program} exec -it deploy/web -- tty");
        assert!(repo.attempt("script", &["-qec", &on_terminal, "/dev/null"], "").exits(0).stdout.contains("/dev/pts/"));

        give_tokens(repo);
        repo.give_certificate();
        node.member.create("someone", &trust_operators());
        let daemon = repo.start(program, &["run", &repo.address, "--listen=127.0.0.1:0", "--cluster-proxy"], "hub.log");
        daemon.waits_to_say("Synced");
        let operator = repo.through_proxy(&daemon.site().url, "real", OPERATOR);
        let viewer = repo.through_proxy(&daemon.site().url, "real", VIEWER);
        assert!(repo.kubectl(&format!("{operator} logs {}", pods[0])).exits(0).stdout.contains("typed in"));
        for over_websockets in ["true", "false"] {
            repo.set_env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", over_websockets);
            let words =
                [operator.split(' ').collect(), vec!["exec", "-i", pods[1], "--", "sh", "-c", "tr a-z A-Z; exit 3"]]
                    .concat();
            assert_eq!(repo.attempt("kubectl", &words, "hush").exits(3).stdout, "HUSH");
        }
        repo.kubectl(&format!("{viewer} exec {} -- true", pods[1])).exits(1).says("Forbidden");
        let serving = "echo served >/index.html; httpd -p 8080 -h /";
        let port = free_port();
        repo.flotilla(&["exec", pods[1], "--", "sh", "-c", serving]).exits(0);
        let words = format!("{operator} port-forward {} {port}:8080", pods[1]);
        let forwarding = repo.start("kubectl", &words.split(' ').collect::<Vec<_>>(), "forwarding.log");
        forwarding.waits_to_say("Forwarding from 127.0.0.1");
        assert_eq!(Site::new(&format!("http://127.0.0.1:{port}")).fetch("/index.html").text, "served\n");
        assert!(daemon.log().contains("/exec: 101") && !daemon.log().contains("a-z"));

        drop(daemon);
        repo.write_objects(
            "all.json",
            &[agent::pull_cluster("real"), named_policy(&talker("web", 2), "placement: {}"), talker("web", 2)],
        );
        repo.push("Pull");
        repo.set_env("FLOTILLA_AGENT_KEY", agent::KEY);
        std::fs::write(repo.path("nothing"), "{}").unwrap();
        let daemon =
            repo.start(program, &["run", &repo.address, "--kubeconfig=../nothing", "--cluster-proxy"], "hub.log");
        let _agent = repo.agent("real", "real", &daemon.site().url, &repo.agent_token("real"));
        daemon.waits_to_say("Synced and healthy");
        repo.set_env("KUBECONFIG", repo.path("nothing"));
        repo.set_env("FLOTILLA_HUB", daemon.site().url);
        repo.set_env("FLOTILLA_HUB_TOKEN", OPERATOR);
        assert!(repo.flotilla(&["logs", "deploy/web"]).exits(0).stdout.contains("typed in"));
        for over_websockets in ["true", "false"] {
            repo.set_env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", over_websockets);
            let words = ["exec", "-i", pods[1], "--", "sh", "-c", "tr a-z A-Z; exit 3"];
            assert_eq!(repo.attempt(program, &words, "hush").exits(3).stdout, "HUSH");
        }
    });
}
