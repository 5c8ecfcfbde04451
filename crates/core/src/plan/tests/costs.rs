//! What a change costs, counted in jobs and never timed.

use super::rollouts::{app, rollout};
use super::world::World;
use super::*;

#[test]
fn nothing_is_kept_of_what_has_left_git() {
    let mut world = World::new(&["a", "b"], "");
    let keeper = app("keeper", "v1", 2, EVENLY);
    world.commit(&keeper);
    world.run(3);
    let size = world.bench.planner.size();

    let staged = rollout(
        "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}], stages: [{name: all, clusterAffinity: {}}]",
    );
    for image in ["v1", "v2"] {
        world.commit(&[keeper.clone(), app("web", image, 4, BY_ROOM), vec![staged.clone()]].concat());
        world.run(8);
    }
    assert_eq!(world.images("web"), "a=v2 b=v2");
    world.commit(&keeper);
    world.run(8);
    assert_eq!(world.bench.planner.size(), size);
}
