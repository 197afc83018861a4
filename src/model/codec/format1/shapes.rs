//! Where each type ended in format 1. Nothing is ever added here: what comes after these ends is what is new.

use std::sync::LazyLock;

use foldhash::HashMap;

/// The last field of each struct, and of each variant that has named fields. A unit struct has none.
const LAST_FIELDS: &str = "
    Account.coordinators AccountsEdit.dry_run ActOnJobs.action AgentSettings.cgroups Amendment.settings
    Amendments.nodes Amount.billed ArrayExtent.count ArrayPart.extent Association.limits AssociationKey.partition
    Attach.step Attempt.number Backup. Blocker.ends Bound.value Brief.submitted CgroupSettings.min_ram_mb Change.line
    Clause.progress ClusterView.partitions Constraint.counted Context.limits_chosen Counters.reservation
    CreateStep.wait CreatedStep.settings Dependency.any Device.links Diagnose.reset Diagnostics.users Directions.stop
    Directory.qos DirectoryView.directory Ending.run Endpoint.port Exit.code Explained.usage Explanation.suggestions
    Factors.nice Failure.detail Files.append Forecast.partition FromAgent.load FromAgent.port Gap.longest
    Grant.finished GresGrant.devices GresNeed.per GresSpec.inexhaustible Hardware.incarnation Heading.reason
    Hello.hostname HistoryView.cluster Holder.job_name Job.phase JobAction.releasable JobFilter.states JobRef.tasks
    JobSpec.origin JobView.planned Launch.keep_job_counts LicenseView.reserved ListHistory.with_steps
    ListJobs.with_hidden ListLicenses. ListNodes. ListPriorities.partitions ListReservations. Load.clock_skew
    Mail.events Member.partition Needs.use_min_nodes NewArray.throttle NewJob.immediate NodeCount.max NodeEdit.settings
    NodeEnd.node_fault NodeGroup.nodes NodePlan.gaps NodeSpec.comment NodeStatus.hardware NodeView.last_busy Notice.at
    Origin.dialect Outcome.by Parent.task Partition.billing PartitionView.visible Payload.context Person.level Ping.
    Place.decided_by PlanView.nodes PlannedStart.nodes Pong.now Preemption.requeue PriorityView.tres Prospect.cpus
    Qos.limits QosChoice.removed Reading.decayed Reconfigure. Registration.problems Relayed.request Reservation.comment
    ReservationSettings.comment ReservationView.active ReservedNode.cpus Room.gpus Run.stop Selection.ids
    SetEdit.remove Setting.within ShareRow.promised SharesView.rows ShepherdId.uid ShowConfig. ShowPlan. Shutdown.
    Slot.room SrunOrigin.from Standing.factor Step.ended StepSpec.line Stop.requeue Submit.batch Submitted.hints
    Suggestion.starts_now Suspension.preemptor TaskSample.written_bytes TerminalSize.columns Terms.requested
    Timing.total_us ToAgent.context ToShepherd.step ToStep.gently Tres.others TresWeights.weights Usage.written_bytes
    UsageRow.decayed UsageView.rows User.group Visit.attach Warning.batch_only WatchJob.attend WeightsView.tres
    Welcome.heartbeat";

/// How many variants each enum had.
const VARIANTS: &str = "
    AccountsAnswer:4 AccountsQuery:4 Action:4 AdminLevel:3 Answer:3 Condition:6 CpuBinding:5 Dialect:3 Entity:5
    Entry:5 FailureKind:36 FromAgent:3 FromShepherd:3 FromStep:7 GpuBinding:5 Hello:2 Hold:6 InitialState:3
    JobAction:12 JobEdit:41 JobKind:3 JobState:24 Limit:23 ListEdit:3 Listed:3 MailEvent:7 Memory:3 NodeChange:4
    NoticeCause:6 Order:8 Outcome:10 Oversubscribe:4 Packet:2 PartitionEdit:3 PartitionState:4 Per:4 Phase:3
    PreemptMode:4 Priority:4 Progress:4 Purpose:2 QosChoice:2 QosFlag:11 Relayed:2 Report:3 Request:28
    ReservationEdit:3 ReservationFlag:10 Route:5 SetEdit:2 Setting:22 Share:2 Sharing:4 SignalTarget:4 SlotKind:3
    Spender:2 StepId:2 StepProgress:2 Stream:2 Tasks:2 TimeLimit:2 ToAgent:4 ToShepherd:11 ToStep:6";

/// Empty for a type that format 1 does not have.
pub fn last_fields(name: &str) -> &'static [&'static str] {
    static BY_TYPE: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
        let mut by_type: HashMap<_, Vec<_>> = HashMap::default();
        for (name, field) in LAST_FIELDS.split_whitespace().filter_map(|entry| entry.split_once('.')) {
            by_type.entry(name).or_default().push(field);
        }
        by_type
    });
    BY_TYPE.get(name).map_or(&[], Vec::as_slice)
}

pub fn is_unit_struct(name: &str) -> bool {
    last_fields(name) == [""]
}

pub fn is_new_variant(name: &str, index: u32) -> bool {
    static COUNTS: LazyLock<HashMap<&str, u32>> = LazyLock::new(|| {
        let entries = VARIANTS.split_whitespace().filter_map(|entry| entry.split_once(':'));
        entries.filter_map(|(name, count)| Some((name, count.parse().ok()?))).collect()
    });
    COUNTS.get(name).is_some_and(|&count| index >= count)
}
