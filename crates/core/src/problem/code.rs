//! The kinds of problem that a script or an alert rule can tell apart.
//!
//! A code's name is stored in status and sent by agents, so it never changes and is never used for something else.
//! The doc comments are the table in `docs/problems.md`.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! codes {
    ($($heading:literal { $($(#[doc = $meaning:literal])+ $name:ident,)+ })+) => {
        /// What kind of thing is wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $($($(#[doc = $meaning])+ $name,)+)+
        }

        impl Code {
            /// Every code, under the heading that the reference gives it.
            pub const GROUPS: &[(&str, &[Self])] = &[$(($heading, &[$(Self::$name),+])),+];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$name => stringify!($name),)+)+
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $($(Self::$name => concat!($($meaning),+).trim_start(),)+)+
                }
            }
        }
    };
}

codes! {
    "Reading the repository" {
        /// The repository cannot be fetched or read.
        FetchFailed,
        /// A revision has errors, and is not deployed. Its errors are listed beside this one.
        RevisionRefused,
        /// A commit or a decision lacks a signature by a listed key.
        NotSigned,
        /// A file, a folder or a link cannot be read.
        FileUnreadable,
        /// A file or a revision is too large or too deeply nested.
        LimitExceeded,
        /// YAML aliases expand to too much.
        TooManyAliases,
        /// A file is not valid YAML, or has text that is not read.
        InvalidYaml,
        /// A document looks like a manifest, but is not one.
        NotAManifest,
        /// A document, a chart or a Kustomize component is not used.
        Unused,
        /// A field, a label or an annotation is missing, unknown, not valid or without effect.
        InvalidField,
        /// Something is defined twice, in different ways.
        DuplicateDefinition,
        /// A `flotilla.dev/depends-on` annotation cannot be satisfied.
        InvalidDependency,
        /// A Lua script does not compile.
        InvalidScript,
        /// A kustomization is not valid, or does not build.
        KustomizeFailed,
        /// The repository has no Cluster.
        NoCluster,
        /// A policy names a cluster that does not exist.
        UnknownCluster,
        /// A policy, or its folder, selects nothing.
        SelectsNothing,
    }
    "Placing" {
        /// The Fleet or a label keeps the object from members.
        Skipped,
        /// No policy selects the object.
        NoPolicy,
        /// An interpreter's script or webhook failed.
        InterpreterFailed,
        /// The policy divides an object whose replicas Flotilla cannot write, or that has no one count.
        CannotDivide,
        /// The policy waits for an override policy that does not exist.
        MissingOverride,
        /// The policy names another scheduler.
        OtherScheduler,
        /// The policy names a PriorityClass that is not in the repository.
        MissingPriorityClass,
        /// A divided Job has started, and cannot be divided again.
        JobStarted,
        /// No choice of clusters satisfies the policy.
        Unschedulable,
        /// The object is spread over fewer groups of clusters than its policy asks for.
        TooFewGroups,
        /// Capacity is not known, or cannot be read.
        CapacityUnknown,
        /// A StatefulSet is divided, so each cluster runs a set of its own.
        DividedStatefulSet,
        /// The object should fail over, but stays.
        FailoverBlocked,
        /// Unschedulable replicas cannot move.
        DeschedulingBlocked,
        /// Most clusters look dead at once, so nothing is evicted.
        MajorityUnreachable,
        /// A move has not become healthy in time.
        MoveStuck,
        /// A cluster would get two variants of one object.
        VariantClash,
    }
    "Rendering" {
        /// An override fails on the object.
        OverrideFailed,
        /// An image override skips containers, or sets a tag that is not valid.
        OverrideWarning,
        /// A Cluster has no value for a variable.
        MissingVariable,
        /// A field of the template is not sent to members.
        FieldDropped,
        /// Encrypted values cannot be decrypted.
        SecretLocked,
        /// A release's chart or values cannot be read or rendered.
        ChartFailed,
        /// A chart renders, but with a warning or from an earlier fetch.
        ChartWarning,
        /// An object is placed on a cluster for which its chart is not rendered.
        ChartNotRendered,
        /// A Service cannot be shared or imported as it is declared.
        ServiceNotShared,
    }
    "Hooks and rollouts" {
        /// A hook failed, so its release stops on that cluster.
        HookFailed,
        /// A hook cannot run, because its last run may not be deleted.
        HookBlocked,
        /// The object waits for a prerequisite that will not become ready by itself.
        PrerequisiteBlocked,
        /// A rollout policy selects no template that is deployed.
        RolloutEmpty,
        /// The revision that a cluster is to stay on is unavailable.
        RolloutRevisionUnavailable,
        /// An object joined a rollout after the version that a cluster runs.
        RolloutCannotRollBack,
        /// A rollout is halted, rolled back or aborted.
        RolloutStopped,
        /// A rollout was still under way when `sync` ended.
        RolloutWaiting,
        /// A rollout was aborted after every cluster had passed.
        AbortTooLate,
    }
    "Applying and pruning" {
        /// A member did not take the object.
        ApplyFailed,
        /// An immutable field changed, and the object is not created again.
        ImmutableField,
        /// A member does not serve the object's API, or serves it with another scope.
        ApiNotServed,
        /// The object exists on the member, and is not this fleet's.
        NotOwned,
        /// Another field manager keeps changing what Git sets.
        FieldContested,
        /// A member did not delete the object.
        PruneFailed,
        /// The object stays on a cluster that it is not placed on, because a workload there uses it.
        InUse,
        /// The prune brake holds deletions.
        HeldPrune,
        /// A write or a deletion of one object is held back on the member.
        WriteHeld,
        /// The object's policy suspends dispatching.
        Suspended,
        /// The live object is paused.
        ObjectPaused,
        /// The live object is being deleted.
        Terminating,
        /// The object is applied, and not healthy.
        Unhealthy,
        /// The live object's health or status cannot be worked out.
        HealthUnknown,
        /// What would be written, if Flotilla were not only observing.
        WouldChange,
        /// The members differ from a revision that the remote has not confirmed, so only drift is repaired.
        RevisionSuperseded,
    }
    "Members" {
        /// A cluster is not ready, or cannot be reached.
        ClusterNotReady,
        /// A cluster is paused.
        ClusterPaused,
        /// A cluster had not finished when `sync` ended.
        ClusterUnfinished,
        /// Two Clusters are the same cluster.
        DuplicateCluster,
        /// A context or an agent leads to another cluster than the one that is meant.
        WrongCluster,
        /// A cluster was deployed from another remote, branch or path.
        OtherSource,
        /// Another Flotilla writes to the cluster.
        OtherWriter,
        /// A cluster is in Pull mode, and this process takes no agents.
        AgentCannotConnect,
        /// A cluster's APIs cannot be discovered.
        DiscoveryFailed,
        /// A kind cannot be listed or watched on a cluster.
        WatchFailed,
        /// One of Flotilla's own records on a cluster cannot be read or written.
        RecordFailed,
        /// EndpointSlices cannot be copied to or from a cluster.
        EndpointCopyFailed,
        /// Cluster API's clusters cannot be listed, or one of them cannot join.
        ClusterApiFailed,
    }
    "Reviewing" {
        /// A final manifest does not fit its kind's schema.
        SchemaViolation,
        /// A ValidatingAdmissionPolicy denies the object, or warns about it.
        AdmissionRefused,
        /// The object could not be checked against an admission policy, or by a dry run.
        NotChecked,
        /// The base of a plan does not load.
        BaseUnavailable,
    }
    "Flotilla itself" {
        /// Published status cannot be read, in whole or in part.
        StatusUnreadable,
        /// A status object cannot be written.
        StatusNotWritten,
        /// This process waits before it deploys.
        Standby,
        /// The problem comes from a release that has no codes, or has a code that this release does not know.
        Unknown,
    }
}

impl Code {
    fn all() -> impl Iterator<Item = Self> {
        Self::GROUPS.iter().flat_map(|(_, codes)| codes.iter().copied())
    }

    /// For a stored problem that has no code.
    pub fn unknown() -> Self {
        Self::Unknown
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self::all().find(|code| code.name() == name).unwrap_or(Self::Unknown))
    }
}

/// Any text, so that a client made from the schema takes the codes of a later release.
impl JsonSchema for Code {
    fn schema_name() -> Cow<'static, str> {
        "ProblemCode".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "description": "What kind of thing is wrong. docs/problems.md lists the codes."})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_code_is_stored_as_its_name_and_read_back() {
        assert_eq!(json!(Code::HeldPrune), "HeldPrune");
        for code in Code::all() {
            assert_eq!(json!(code), format!("{code:?}"));
            assert_eq!(serde_json::from_value::<Code>(json!(code)).unwrap(), code);
        }
    }
}
