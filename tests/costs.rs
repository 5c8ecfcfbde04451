//! What a change costs, counted and never timed. The planner's own tests count what it plans.

use crate::support::*;

const APPS: usize = 30;

#[test]
fn a_one_file_commit_parses_one_file_and_sends_one_request_to_each_member() {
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
    let logged = daemon.log().len();
    let writes = world.writes().len();
    write(7, "app:1");
    let commit = world.push("Change");
    daemon.site().reaches(&commit, "Synced and healthy");
    let log = daemon.log().split_off(logged);
    let parsed: Vec<_> = log.lines().filter_map(|line| Some(line.split_once(" parsing ")?.1)).collect();
    assert_eq!((parsed, world.writes().len() - writes), (vec!["apps/7.json"], 3));
}
