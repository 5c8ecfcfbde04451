//! What a change costs, counted and never timed.

use crate::support::*;

const APPS: usize = 30;

#[test]
fn a_one_file_commit_parses_one_file_plans_its_templates_and_sends_one_request_to_each_member() {
    let world = World::new();
    let write = |index, image: &str| {
        let objects = [deployment(&format!("app-{index}"), 0, image), config_map(&format!("app-{index}"), "v")];
        let mut placing = policy(&format!("app-{index}"), &objects, EVENLY);
        for selector in 0..2 {
            placing["spec"]["resourceSelectors"][selector]["name"] = format!("app-{index}").into();
        }
        world.write(&format!("apps/{index}.json"), &[&objects[..], &[placing]].concat());
    };
    for index in 0..APPS {
        write(index, "app:0");
    }
    let commit = world.push("Deploy");
    let daemon = world.run(&["--log-level=trace"]);
    daemon.site().reaches(&commit, "Synced and healthy");
    let mut attempt = 0;
    // Other tests change the members' capacity, which rightly has the whole fleet planned.
    eventually("only the file's own templates are planned", || {
        attempt += 1;
        let logged = daemon.log().len();
        let writes = world.writes().len();
        write(7, &format!("app:{attempt}"));
        let commit = world.push("Change");
        daemon.site().reaches(&commit, "Synced and healthy");
        let log = daemon.log().split_off(logged);
        let said =
            |verb: &str| log.lines().filter_map(|line| Some(line.split_once(verb)?.1.to_owned())).collect::<Vec<_>>();
        assert_eq!((said(" parsing "), world.writes().len() - writes), (vec!["apps/7.json".to_owned()], 3));
        !said(" planning ").is_empty() && said(" planning ").iter().all(|template| template.ends_with("/app-7"))
    });
}
