//! Pull request comments and commit statuses: on a real Gitea, and on mocks of GitHub's and GitLab's APIs.

use std::sync::{Arc, Mutex};

use reqwest::Method;

use crate::support::gitea::Gitea;
use crate::support::http::{Request, Server};
use crate::support::*;

#[test]
#[ignore = "heavy: needs gitea; run with --ignored"]
fn a_pull_request_on_gitea_gets_one_comment_and_its_merge_a_commit_status() {
    let mut world = World::new();
    let gitea = Gitea::start();
    gitea.host(&mut world.repo, "fleet");
    world.repo.trust(&gitea.certificate);
    world.repo.set_env("FLOTILLA_FORGE_TOKEN", &gitea.token);
    world.repo.set_env("FLOTILLA_FORGE", "gitea");

    let hostile = "`x` | <img src=x> @dev [a](https://example.com) #1 **b**";
    let role = object("rbac.authorization.k8s.io/v1", "Role", &hostile.replace('/', ""), "");
    world.deploy(&[deployment("web", 3, "app:1"), config_map("notes", "plain"), role], EVENLY);
    let _daemon = world.run(&[]);
    eventually("the base is deployed", || world.status()["healthy"] == true);
    world.git(&["checkout", "-b", "change"]);
    let mut notes = config_map("notes", "");
    notes["data"]["key"] = format!("```\n{hostile}\n</details>\n").into();
    for replicas in [6, 9] {
        world.write("app.json", &[deployment("web", replicas, "app:1"), notes.clone()]);
        world.git(&["commit", "--all", "--message=Scale"]);
        world.git(&["push", "origin", "change"]);
        let opening = || {
            gitea
                .call(
                    Method::POST,
                    "repos/dev/fleet/pulls",
                    json!({"head": "change", "base": "main", "title": "Scale"}),
                )
                .0
        };
        eventually("the pull request is open", || [201, 409].contains(&opening()));
        world.flotilla(&["plan", "--comment", "--pull-request=1"]).exits(0);
        let comments = gitea.get("repos/dev/fleet/issues/1/comments");
        assert_eq!(comments.as_array().unwrap().len(), 1);
        assert!(comments[0]["body"].as_str().unwrap().contains(&format!("| 1 → {} |", replicas / 3)), "{comments}");
        let html = gitea
            .call(Method::POST, "repos/dev/fleet/markup", json!({"Text": comments[0]["body"], "Mode": "comment"}))
            .1;
        let has_markup = ["<img", "ref-issue", "mention", "href=\"https://example", "<strong>b<", "<code>x<"]
            .iter()
            .any(|markup| html.contains(markup));
        assert!(
            !has_markup
                && html.matches("</details>").count() == 1
                && html.contains("<table")
                && html.contains("&lt;img src=x&gt;"),
            "{html}"
        );
    }
    eventually("it merges", || {
        gitea.call(Method::POST, "repos/dev/fleet/pulls/1/merge", json!({"Do": "merge"})).0 == 200
    });
    let states = || {
        gitea
            .get("repos/dev/fleet/commits/main/statuses")
            .as_array()
            .unwrap()
            .iter()
            .map(|status| status["status"].to_string())
            .collect::<String>()
    };
    eventually("the commit status turns to success", || {
        states().contains("success") && world.replicas(&deployment("web", 0, "")) == [Some(3); 3]
    });
    assert!(states().contains("pending"));
}

/// Two pages of comments, the first with a stranger's copy of our marker. The first write meets a rate limit.
fn mock(repo: &mut Repo, flavour: &'static str, has_earlier: bool) -> (Server, Arc<Mutex<Vec<Request>>>) {
    let writes = Arc::new(Mutex::new(Vec::new()));
    let seen = writes.clone();
    let server = Server::tls(move |request| {
        let json = |headers: String, body: Value| Some((200, headers, body.to_string().into_bytes()));
        let comment = |id: u32, author: u32| json!({"id": id, "body": "<!-- flotilla plan: default -->\nold", (if flavour == "github" { "user" } else { "author" }): {"id": author}});
        match request.path.as_str() {
            _ if request.header("authorization") != "Bearer forge-token" => Some((401, String::new(), Vec::new())),
            "/api/user" => json(String::new(), json!({"id": 7})),
            path if !request.is_write() && path.ends_with("&page=2") => {
                json(String::new(), json!(Vec::from_iter(has_earlier.then(|| comment(42, 7)))))
            }
            path if !request.is_write() => {
                json(format!("link: <https://localhost{path}&page=2>; rel=\"next\"\r\n"), json!([comment(1, 8)]))
            }
            _ => {
                let mut seen = seen.lock().unwrap();
                seen.push(request);
                match (seen.len(), flavour) {
                    (1, "github") => {
                        Some((403, "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 0\r\n".into(), Vec::new()))
                    }
                    (1, _) => Some((429, "retry-after: 1\r\n".into(), Vec::new())),
                    _ => json(String::new(), json!({})),
                }
            }
        }
    });
    repo.trust(&server.certificate);
    repo.set_env("FLOTILLA_FORGE_TOKEN", "forge-token");
    let job = match flavour {
        "github" => {
            [("GITHUB_ACTIONS", "true"), ("GITHUB_REPOSITORY", "team/fleet"), ("GITHUB_REF", "refs/pull/5/merge")]
        }
        _ => [("GITLAB_CI", "true"), ("CI_PROJECT_PATH", "team/fleet"), ("CI_MERGE_REQUEST_IID", "5")],
    };
    for (name, value) in job {
        repo.set_env(name, value);
    }
    repo.set_env(if flavour == "github" { "GITHUB_API_URL" } else { "CI_API_V4_URL" }, format!("{}/api", server.url()));
    (server, writes)
}

#[test]
fn github_and_gitlab_comments_are_found_across_pages_and_survive_a_rate_limit() {
    let cases = [
        ("github", false, "POST /api/repos/team/fleet/issues/5/comments"),
        ("github", true, "PATCH /api/repos/team/fleet/issues/comments/42"),
        ("gitlab", false, "POST /api/projects/team%2Ffleet/merge_requests/5/notes"),
        ("gitlab", true, "PUT /api/projects/team%2Ffleet/merge_requests/5/notes/42"),
    ];
    for (flavour, has_earlier, expected) in cases {
        let mut repo = Repo::new();
        repo.write_objects("clusters.json", &[cluster("solo")]);
        repo.push("Start");
        repo.write_text("broken.yaml", "kind: [");
        let (_server, writes) = mock(&mut repo, flavour, has_earlier);
        repo.flotilla(&["plan", "--comment"]).exits(1).says("is up to date");
        let writes = writes.lock().unwrap();
        assert_eq!(
            writes.iter().map(|write| format!("{} {}", write.method, write.path)).collect::<Vec<_>>(),
            [expected; 2]
        );
        assert!(String::from_utf8_lossy(&writes[1].body).contains("error at broken.yaml:1"));
    }
}

#[test]
fn github_and_gitlab_commit_statuses_go_from_pending_to_success_or_failure() {
    for (flavour, root, failure) in
        [("github", "repos/team/fleet", "failure"), ("gitlab", "projects/team%2Ffleet", "failed")]
    {
        let mut world = World::new();
        let (_server, writes) = mock(&mut world.repo, flavour, false);
        let states = |commit: &str| {
            let writes = writes
                .lock()
                .unwrap()
                .clone()
                .into_iter()
                .filter(|write| write.path == format!("/api/{root}/statuses/{commit}"));
            writes
                .map(|write| serde_json::from_slice::<Value>(&write.body).unwrap()["state"].clone())
                .collect::<Vec<_>>()
        };
        let good = world.deploy(&[config_map("settings", "v")], ON_MEMBER1);
        let _daemon = world.run(&["--forge", flavour]);
        eventually("it succeeds", || states(&good) == ["pending", "pending", "success"]);
        let stuck = world.deploy(&[deployment("web", 1, "broken")], ON_MEMBER1);
        eventually("what is not healthy is pending", || states(&stuck) == ["pending"]);
        let refused = world.deploy(&[config_map("Not_A_Name", "v")], ON_MEMBER1);
        eventually("a replaced commit does not stay pending", || states(&stuck) == ["pending", failure]);
        eventually("what a member refuses fails", || states(&refused) == ["pending", failure]);
        world.write_text("app.json", "{");
        let broken = world.push("Break");
        eventually("what does not load fails", || states(&broken) == [failure]);
    }
}
