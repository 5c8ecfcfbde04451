---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: templatebindings.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: TemplateBinding
    plural: templatebindings
    shortNames:
    - tb
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="FullyApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.summary
      name: Placement
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              resource:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
            type: object
          status:
            properties:
              aggregatedStatus:
                items:
                  properties:
                    applied:
                      type: boolean
                    appliedMessage:
                      type: string
                    clusterName:
                      type: string
                    health:
                      type: string
                    status:
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              placement:
                description: Where it runs. It is the `spec` of Karmada's ResourceBinding.
                properties:
                  clusters:
                    items:
                      properties:
                        name:
                          type: string
                        overriddenReplicas:
                          description: >-
                            The count that an override, or a chart's values for this cluster, set in place
                            of `replicas`.
                          type: integer
                        replicas:
                          type: integer
                        reserved:
                          description: >-
                            Replicas that were assigned but do not show in the cluster's published capacity
                            yet.
                          properties:
                            capacity:
                              description: Digest of the capacity that they were assigned against.
                              type: string
                            replicas:
                              type: integer
                          type: object
                        unhealthySince:
                          type: string
                      type: object
                    type: array
                  descheduledAt:
                    type: string
                  descheduledFrom:
                    description: >-
                      Clusters that could not schedule its pods lately, and get none from the
                      descheduler.
                    items:
                      type: string
                    type: array
                  gracefulEvictionTasks:
                    items:
                      properties:
                        clustersBeforeFailover:
                          items:
                            type: string
                          type: array
                        creationTimestamp:
                          type: string
                        fromCluster:
                          type: string
                        preservedLabelState:
                          additionalProperties:
                            type: string
                          type: object
                        purgeMode:
                          type: string
                        reason:
                          type: string
                        replicas:
                          type: integer
                      type: object
                    type: array
                  heldAt:
                    additionalProperties:
                      type: string
                    description: The clusters that a rollout holds back, each with the commit that it stays on.
                    type: object
                  moving:
                    description: Replicas that run twice, until their new clusters are healthy.
                    properties:
                      from:
                        additionalProperties:
                          type: integer
                        description: With the count that each keeps meanwhile.
                        type: object
                      since:
                        type: string
                      to:
                        items:
                          type: string
                        type: array
                    type: object
                  pastEvictions:
                    description: >-
                      Evictions whose old copy is no longer needed. They mark its deletion as
                      failover, and allow failback.
                    items:
                      properties:
                        clustersBeforeFailover:
                          items:
                            type: string
                          type: array
                        creationTimestamp:
                          type: string
                        fromCluster:
                          type: string
                        preservedLabelState:
                          additionalProperties:
                            type: string
                          type: object
                        purgeMode:
                          type: string
                        reason:
                          type: string
                        replicas:
                          type: integer
                      type: object
                    type: array
                  path:
                    description: The folder of the variant.
                    type: string
                  placementDigest:
                    description: Digest of the placement that `clusters` was scheduled from.
                    type: string
                  policy:
                    type: string
                  rebalancers:
                    description: Digests of the WorkloadRebalancers that were already obeyed.
                    items:
                      type: string
                    type: array
                  release:
                    description: The HelmRelease that rendered it, as `namespace/name`.
                    type: string
                  replacingSince:
                    description: >-
                      The workload came while others of its namespace or name had left Git. Those
                      stay until it is healthy.
                    type: string
                  replicas:
                    type: integer
                  requiredOn:
                    description: Clusters that get the template only because another template there refers to it.
                    items:
                      type: string
                    type: array
                  resource:
                    properties:
                      apiVersion:
                        type: string
                      kind:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    type: object
                  templateDigest:
                    description: Digest of the template, kept only where a change of it triggers something.
                    type: string
                type: object
              resourceStatus:
                description: The members' statuses folded into one.
                x-kubernetes-preserve-unknown-fields: true
              schedulerObservingAffinityName:
                type: string
              summary:
                description: The same in a few words.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: memberclusters.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: MemberCluster
    plural: memberclusters
    shortNames:
    - mcl
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.declared.spec.syncMode
      name: Mode
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              cluster:
                type: string
            type: object
          status:
            properties:
              apiEnablements:
                items:
                  properties:
                    groupVersion:
                      type: string
                    resources:
                      items:
                        properties:
                          kind:
                            type: string
                          name:
                            type: string
                          namespaced:
                            type: boolean
                          scale:
                            description: A CRD's `scale` subresource.
                            properties:
                              specReplicasPath:
                                type: string
                              statusReplicasPath:
                                type: string
                            type: object
                        type: object
                      type: array
                  type: object
                type: array
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              declared:
                description: What Git says of it.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  name:
                    type: string
                  spec:
                    description: Where a cluster is and how it is tainted. How to reach it is not published.
                    properties:
                      provider:
                        type: string
                      region:
                        type: string
                      syncMode:
                        type: string
                      taints:
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            timeAdded:
                              type: string
                            value:
                              type: string
                          type: object
                        type: array
                      zones:
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              id:
                description: The UID of its `kube-system` namespace.
                type: string
              kubernetesVersion:
                type: string
              nodeClasses:
                items:
                  description: >-
                    Nodes with the same labels and taints. A cordon shows as the taint that
                    Kubernetes gives it.
                  properties:
                    allocatable:
                      additionalProperties:
                        type: string
                      description: Summed over the class.
                      type: object
                    labels:
                      additionalProperties:
                        type: string
                      type: object
                    nodes:
                      items:
                        description: "`count` nodes that each have `free` unrequested."
                        properties:
                          count:
                            type: integer
                          free:
                            additionalProperties:
                              type: string
                            type: object
                        type: object
                      type: array
                    taints:
                      items:
                        properties:
                          effect:
                            type: string
                          key:
                            type: string
                          timeAdded:
                            type: string
                          value:
                            type: string
                        type: object
                      type: array
                  type: object
                type: array
              nodeSummary:
                properties:
                  readyNum:
                    type: integer
                  totalNum:
                    type: integer
                type: object
              omittedNodeLabels:
                description: >-
                  Label keys that set single nodes apart, which classes leave out. Selectors on
                  them are assumed to match.
                items:
                  type: string
                type: array
              paused:
                description: Who paused the cluster, and why.
                type: string
              quotas:
                items:
                  properties:
                    free:
                      additionalProperties:
                        type: string
                      type: object
                    hard:
                      additionalProperties:
                        type: string
                      type: object
                    name:
                      type: string
                    namespace:
                      type: string
                    priorityClasses:
                      description: The quota counts only pods whose priority class matches these.
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                          values:
                            items:
                              type: string
                            type: array
                        type: object
                      type: array
                  type: object
                type: array
              resourceSummary:
                properties:
                  allocatable:
                    additionalProperties:
                      type: string
                    type: object
                  allocatableModelings:
                    items:
                      properties:
                        count:
                          type: integer
                        grade:
                          type: integer
                      type: object
                    type: array
                  allocated:
                    additionalProperties:
                      type: string
                    type: object
                  allocating:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              unknownApiGroups:
                description: "Groups whose discovery failed: neither present nor absent."
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: fleetsyncs.flotilla.dev
spec:
  group: flotilla.dev
  names:
    categories:
    - flotilla
    kind: FleetSync
    plural: fleetsyncs
    shortNames:
    - fsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.commit
      name: Commit
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              approvals:
                description: What `flotilla approve` writes.
                items:
                  properties:
                    at:
                      type: string
                    by:
                      type: string
                    commit:
                      description: The revision at which the deletions were held.
                      type: string
                    deletions:
                      items:
                        description: One thing that Flotilla would destroy on one cluster.
                        properties:
                          action:
                            type: string
                          cluster:
                            type: string
                          collateral:
                            description: What would go with it.
                            properties:
                              count:
                                type: integer
                              names:
                                description: The first few, claims before the rest.
                                items:
                                  type: string
                                type: array
                              newest:
                                description: When the newest was created.
                                type: string
                              unlisted:
                                description: The kinds that could not be listed, and of which there may be any number.
                                items:
                                  type: string
                                type: array
                            type: object
                          group:
                            type: string
                          instance:
                            description: >-
                              Tells the object from a later one of its name. It starts with the uid, or is
                              the source that is taken over from.
                            type: string
                          kind:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                          reason:
                            description: Why it is held.
                            type: string
                        type: object
                      type: array
                    signature:
                      type: string
                  type: object
                type: array
              decisions:
                additionalProperties:
                  items:
                    properties:
                      action:
                        type: string
                      at:
                        description: It has fractions of a second, so that two decisions never have one id.
                        type: string
                      by:
                        type: string
                      change:
                        type: string
                      signature:
                        type: string
                      stage:
                        type: string
                    type: object
                  type: array
                description: Promotions and aborts, which `flotilla rollout` writes.
                type: object
            type: object
          status:
            properties:
              branch:
                type: string
              chartVersions:
                additionalProperties:
                  additionalProperties:
                    items:
                      type: string
                    type: array
                  type: object
                description: For each HelmRelease, the clusters that have each version of its chart.
                type: object
              commit:
                description: The commit in force. A folder has none.
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              fleet:
                type: string
              formatVersion:
                type: integer
              healthy:
                type: boolean
              held:
                description: The deletions that `flotilla approve` can release.
                items:
                  description: One thing that Flotilla would destroy on one cluster.
                  properties:
                    action:
                      type: string
                    cluster:
                      type: string
                    collateral:
                      description: What would go with it.
                      properties:
                        count:
                          type: integer
                        names:
                          description: The first few, claims before the rest.
                          items:
                            type: string
                          type: array
                        newest:
                          description: When the newest was created.
                          type: string
                        unlisted:
                          description: The kinds that could not be listed, and of which there may be any number.
                          items:
                            type: string
                          type: array
                      type: object
                    group:
                      type: string
                    instance:
                      description: >-
                        Tells the object from a later one of its name. It starts with the uid, or is
                        the source that is taken over from.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    reason:
                      description: Why it is held.
                      type: string
                  type: object
                type: array
              heldAt:
                description: "The revision that holds them: the commit in force, or a folder's digest."
                type: string
              helmVersion:
                description: The version of Helm that renders them.
                type: string
              lastChangeTime:
                description: When any of the fleet's status objects last changed.
                type: string
              needsSignatures:
                description: A decision on the status branch counts only if it is signed.
                type: boolean
              observeOnly:
                description: Nothing is written, and notices say what would be.
                type: boolean
              problems:
                items:
                  description: >-
                    A place in the repository. Line 0 means the whole file, and an empty file name
                    the whole fleet.
                  properties:
                    cause:
                      type: string
                    cluster:
                      description: The cluster, if the problem is about exactly one.
                      type: string
                    code:
                      description: What kind of thing is wrong. docs/problems.md lists the codes.
                      type: string
                    detail:
                      description: >-
                        The cause without the object and the cluster, if other clusters can have the
                        same problem.
                      type: string
                    file:
                      type: string
                    hint:
                      type: string
                    line:
                      type: integer
                    object:
                      description: The object that the problem is about.
                      properties:
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                      type: object
                    rollout:
                      type: string
                    severity:
                      type: string
                  type: object
                type: array
              refusedCommit:
                description: A later commit that did not load.
                type: string
              releases:
                additionalProperties:
                  description: The chart that a release resolved to.
                  properties:
                    chart:
                      type: string
                    digest:
                      description: "`sha256:` and the sum of the archive, or of the folder's files."
                      type: string
                    version:
                      type: string
                  type: object
                description: What each HelmRelease resolved to, by `namespace/name`.
                type: object
              rollouts:
                additionalProperties:
                  properties:
                    change:
                      description: Digest of what every cluster is to get. A decision holds for one change.
                      type: string
                    decisions:
                      items:
                        properties:
                          action:
                            type: string
                          at:
                            description: It has fractions of a second, so that two decisions never have one id.
                            type: string
                          by:
                            type: string
                          change:
                            type: string
                          signature:
                            type: string
                          stage:
                            type: string
                        type: object
                      type: array
                    reason:
                      description: Why it has stopped. It completes "the rollout …".
                      type: string
                    stages:
                      description: Those that have clusters.
                      items:
                        properties:
                          clusters:
                            items:
                              properties:
                                heldAt:
                                  description: The commit that it stays on.
                                  type: string
                                name:
                                  type: string
                                state:
                                  type: string
                                waitingFor:
                                  type: string
                              type: object
                            type: array
                          name:
                            type: string
                          needsPromotion:
                            type: boolean
                        type: object
                      type: array
                    state:
                      type: string
                  type: object
                type: object
              state:
                type: string
              subject:
                type: string
              synced:
                description: Everything is applied and pruned, with no error.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
