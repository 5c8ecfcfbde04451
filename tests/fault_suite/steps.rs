//! The commits and faults that a seed shuffles.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use fastrand::Rng;

use super::history::{KINDS, RARE_KIND};
use super::scenario::{FLAGS, RESTARTS, Scenario};
use crate::support::clusters::SANDBOX;
use crate::support::*;

const TRAILER: &str = "Drop\n\nFlotilla-Prune: approve";

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Commit,
    ForcePush,
    Reset,
    BrokenCommit,
    GitOutage,
    DropClaim,
    DropClaimWithTrailer,
    EmptyCommitWithTrailer,
    Approve,
    Kill,
    LoseState,
    CopyState,
    RestoreState,
    SecondProcess,
    CrashWithNewKind,
    KillAgent,
    Partition,
    LoseReplies,
    Errors,
    Heal,
    HandEdit,
    HandDelete,
    RestartMember,
    ReplaceMember,
    SwapContexts,
}

pub fn shuffled(random: &mut Rng, has_agent: bool) -> Vec<Step> {
    use Step::*;
    let mut steps = [
        [Commit; 8],
        [ForcePush, Reset, BrokenCommit, GitOutage, DropClaim, DropClaim, DropClaimWithTrailer, Approve],
        [Kill, LoseState, CopyState, RestoreState, RestoreState, SecondProcess, CrashWithNewKind, SwapContexts],
        [Partition, Partition, LoseReplies, Errors, Heal, Heal, HandEdit, HandDelete],
    ]
    .concat();
    for (step, one_in) in [(RestartMember, 5), (ReplaceMember, 2), (EmptyCommitWithTrailer, 3)] {
        if random.u8(..one_in) == 0 {
            steps.push(step);
        }
    }
    if has_agent {
        steps.extend([KillAgent; 2]);
    }
    random.shuffle(&mut steps);
    steps.insert(0, CopyState);
    steps
}

impl Scenario {
    pub fn take(&mut self, step: Step) {
        let index = self.random.usize(..3);
        let mut random = self.random.fork();
        let member = &self.world.members[index];
        let proxy = &self.world.proxies[index];
        match step {
            Step::Commit | Step::ForcePush => {
                if matches!(step, Step::ForcePush) {
                    self.world.git(&["update-ref", "-d", "HEAD"]);
                }
                self.history.change(&mut random);
                self.history.push(&self.world, "Change");
            }
            Step::Reset => self.history.reset(&self.world, &mut random),
            Step::BrokenCommit => {
                self.world.write_text("app.json", "{\"apiVersion\": [");
                self.world.push("Break");
            }
            Step::GitOutage => self.is_git_down.store(true, Ordering::SeqCst),
            Step::DropClaim | Step::DropClaimWithTrailer => {
                let Some(name) = self.history.some_name("claim", &mut random) else { return };
                self.drop_claim(&name, matches!(step, Step::DropClaimWithTrailer));
            }
            Step::EmptyCommitWithTrailer => {
                self.approve_dropped_claims();
                self.history.push(&self.world, TRAILER);
            }
            Step::Approve => {
                let held = self.world.status()["held"][0].clone();
                if let Some(name) = held["name"].as_str() {
                    self.approve(&format!("pvc/{name}"));
                }
            }
            Step::Kill | Step::LoseState | Step::RestoreState | Step::SwapContexts | Step::ReplaceMember => {
                self.daemon = None;
                self.while_stopped(step, index, &mut random);
                self.start();
            }
            Step::CopyState => {
                // A copy of a folder that is in use can be torn, as a real backup's would be.
                self.world.attempt("cp", &["-a", "../home/.cache", &format!("../state-{}", self.state_copies)], "");
                self.state_copies += 1;
            }
            Step::SecondProcess => {
                let command =
                    if random.bool() { &["run", "--interval=1s", "--listen=127.0.0.1:0"][..] } else { &["sync"] };
                let words = [command, &[&self.world.address, "--state-dir=../rival"], &FLAGS].concat();
                self.rival = Some(self.world.start(env!("CARGO_BIN_EXE_flotilla"), &words, "rival.log"));
            }
            Step::CrashWithNewKind => self.crash_with_new_kind(index),
            Step::KillAgent => self.restart_agent(),
            Step::Partition => proxy.partition(),
            Step::LoseReplies => {
                proxy.inject(move |request| (request.method != "GET" && random.bool()).then_some(Fault::LoseReply))
            }
            Step::Errors => proxy.inject(move |_| {
                let code = random.choice([403, 429, 500, 503])?;
                (random.u8(..3) == 0).then_some(Fault::Status(code))
            }),
            Step::Heal => self.heal(),
            Step::HandEdit | Step::HandDelete => {
                let _up = RESTARTS.read().unwrap();
                let Some(name) = self.history.some_name("object", &mut random) else { return };
                let target = &self.history.wanted[&name].0;
                match step {
                    Step::HandDelete => member.delete(target),
                    _ => drop(member.try_patch(
                        "kubectl-edit",
                        target,
                        "",
                        "metadata: {annotations: {flotilla.dev/digest: edited}}",
                    )),
                }
            }
            Step::RestartMember => {
                let _down = RESTARTS.write().unwrap();
                let mut sandbox = SANDBOX.lock().unwrap();
                sandbox.stop(MEMBERS[index]).unwrap();
                RUNTIME.block_on(sandbox.resume(MEMBERS[index])).unwrap();
            }
        }
    }

    fn while_stopped(&mut self, step: Step, index: usize, random: &mut Rng) {
        match step {
            Step::LoseState => {
                self.world.lose_state_folder();
                if random.bool() {
                    self.world.lose_status_branch();
                }
            }
            Step::RestoreState => {
                self.world.lose_state_folder();
                let copy = format!("../state-{}", random.usize(..self.state_copies));
                self.world.tool("cp", &["-a", &copy, "../home/.cache"]);
                // The worst time for an old copy is when the remote cannot put it right.
                if random.bool() {
                    self.is_git_down.store(true, Ordering::SeqCst);
                }
            }
            Step::SwapContexts => {
                // Two clusters that were both just replaced would have nothing to tell them apart by.
                let _up = RESTARTS.read().unwrap();
                if self.world.members[..2].iter().all(|member| member.has(&config_map("anchor", ""))) {
                    crate::ownership::swap_first_two_contexts(&self.world);
                }
            }
            Step::ReplaceMember => {
                self.heal();
                self.agent = None;
                let _up = RESTARTS.read().unwrap();
                self.world.empty_member(
                    index,
                    &[&KINDS[..], &[RARE_KIND, ("v1", "PersistentVolumeClaim"), ("batch/v1", "Job")]].concat(),
                );
                self.restart_agent();
            }
            _ => {}
        }
    }

    fn drop_claim(&mut self, name: &str, has_trailer: bool) {
        let is_everywhere = {
            let _up = RESTARTS.read().unwrap();
            self.world.members.iter().all(|member| member.has(&claim(name, "")))
        };
        self.history.keep_only(name, BTreeSet::new());
        if has_trailer && is_everywhere {
            self.approved.extend((0..3).map(|member| (member, name.to_owned())));
        } else if has_trailer {
            // Where the claim was never made, the commit drops nothing, and so covers what is held.
            self.approve_dropped_claims();
        }
        self.history.push(&self.world, if has_trailer { TRAILER } else { "Drop" });
    }

    fn approve_dropped_claims(&mut self) {
        let names: BTreeSet<_> = self.history.pushed.iter().flat_map(|revision| revision.wanted.keys()).collect();
        for name in names {
            if !self.history.wanted.contains_key(name) {
                self.approved.extend((0..3).map(|member| (member, name.clone())));
            }
        }
    }

    /// `approve` fails while Git is down or the status is behind, so only what it prints counts as approved.
    pub fn approve(&mut self, what: &str) {
        let run =
            self.world.flotilla(&["approve", what, "--repo", &self.world.address, "--state-dir=../approver", "--by=x"]);
        for line in run.stdout.lines() {
            let (object, cluster) = line.split_once(" on ").unwrap();
            let member = MEMBERS.iter().position(|name| cluster.starts_with(name)).unwrap();
            self.approved.push((member, object.rsplit('/').next().unwrap().to_owned()));
        }
    }

    fn crash_with_new_kind(&mut self, index: usize) {
        self.heal();
        self.daemon = None;
        self.world.proxies[index].inject(|request| {
            (request.is_write() && request.path.contains("/kube-system/")).then_some(Fault::Status(500))
        });
        let name = self.history.add(RARE_KIND);
        self.history.push(&self.world, "Add a kind");
        self.start();
        eventually("it reaches the new kind", || {
            self.world.proxies[index]
                .requests()
                .iter()
                .any(|request| String::from_utf8_lossy(&request.body).contains("Role"))
        });
        // The crash is to come after any write that wrongly goes ahead of the inventory.
        pause(500);
        self.daemon = None;
        self.history.keep_only(&name, BTreeSet::new());
        self.history.push(&self.world, "Drop the kind");
        self.heal();
        self.start();
    }
}
