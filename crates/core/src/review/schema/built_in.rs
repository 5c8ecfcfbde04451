//! The schemas of the built-in kinds that repositories commonly hold, from k8s-openapi's types.

use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, core, discovery, networking, node, policy, rbac, scheduling,
    storage,
};
use serde_json::Value;

/// Returns from the function around it if `$wanted` is one of the listed kinds.
macro_rules! built_in {
    ($generator:ident, $wanted:ident, $($module:path: $($kind:ident)+;)+) => {
        $({
            use $module as version;
            $(if $wanted == (<version::$kind as k8s_openapi::Resource>::API_VERSION, stringify!($kind)) {
                return Some($generator.subschema_for::<version::$kind>().to_value());
            })+
        })+
    };
}

/// `wanted` is an apiVersion and a kind. The definitions that the schema refers to are added to `generator`.
pub(super) fn built_in_schema(generator: &mut schemars::SchemaGenerator, wanted: (&str, &str)) -> Option<Value> {
    built_in! { generator, wanted,
        core::v1: ConfigMap Endpoints LimitRange Namespace PersistentVolume PersistentVolumeClaim Pod PodTemplate
            ReplicationController ResourceQuota Secret Service ServiceAccount;
        apps::v1: DaemonSet Deployment ReplicaSet StatefulSet;
        batch::v1: CronJob Job;
        autoscaling::v1: HorizontalPodAutoscaler;
        autoscaling::v2: HorizontalPodAutoscaler;
        networking::v1: Ingress IngressClass NetworkPolicy;
        discovery::v1: EndpointSlice;
        policy::v1: PodDisruptionBudget;
        rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        scheduling::v1: PriorityClass;
        node::v1: RuntimeClass;
        storage::v1: CSIDriver StorageClass;
        admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
            ValidatingWebhookConfiguration;
        k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1: CustomResourceDefinition;
        k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1: APIService;
    }
    None
}
