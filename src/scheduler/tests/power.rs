use super::*;
use crate::model::edits::{NodeChange, NodeEdit};
use crate::model::link::{Order, Registration};
use crate::model::{Hardware, Name};
use crate::scheduler::{Effect, PowerProgram};

const SAVING: &str = "SuspendProgram=/s\nResumeProgram=/r\nSuspendTime=100\nSuspendTimeout=10\nResumeTimeout=300\n\
                      SchedulerParameters=duration_offset=0\nDefMemPerCPU=1\nNodeName=n[1-3] CPUs=4 RealMemory=100\n\
                      PartitionName=all Nodes=ALL Default=YES\n";

impl Rig {
    /// The runs of the program since this was last asked.
    fn calls(&mut self, program: PowerProgram) -> Vec<String> {
        let own =
            self.effects.extract_if(.., |effect| matches!(effect, Effect::Power(call) if call.program == program));
        own.map(|effect| if let Effect::Power(call) = effect { hostlist::fold(&call.nodes) } else { unreachable!() })
            .collect()
    }

    fn boot(&mut self, node: &str) {
        let hardware = Hardware { incarnation: self.token(), ..Hardware::default() };
        self.scheduler.register(&Name::from(node), Registration { hardware, ..Registration::default() });
        self.settle();
    }

    pub(super) fn change(&mut self, node: &str, change: NodeChange) {
        let edit =
            NodeEdit { nodes: vec![node.into()], state: Some(change), reason: Some("x".into()), ..NodeEdit::default() };
        self.scheduler.edit_nodes(&user(0), edit).unwrap();
        self.settle();
    }
}

fn all_off(more: &str) -> Rig {
    let mut rig = Rig::new(&format!("{SAVING}{more}"), "");
    rig.wait(100);
    rig.wait(10);
    rig
}

#[test]
fn a_jobs_time_starts_when_its_nodes_are_up() {
    let mut rig = all_off("");
    let id = rig.submit("nodes=2 minutes=10");
    assert_eq!((rig.status(id), rig.calls(PowerProgram::Resume)), ("CONFIGURING".into(), vec!["n[1-2]".to_owned()]));
    rig.wait(200);
    rig.boot("n1");
    assert!(!rig.effects.iter().any(|effect| matches!(effect, Effect::Order(_, Order::Launch(..)))));
    rig.boot("n2");
    assert_eq!((rig.status(id), rig.record(id).time_left(rig.now)), ("RUNNING".into(), Some(600)));
}

#[test]
fn a_job_that_is_cancelled_during_the_boot_ends_at_once() {
    let mut rig = all_off("");
    let id = rig.submit("");
    rig.apply(1, id.into(), JobAction::Cancel).unwrap();
    rig.settle();
    assert_eq!(rig.status(id), "CANCELLED");
}

#[test]
fn a_node_that_boots_with_a_fault_does_not_get_the_job_that_waited_for_it() {
    let mut rig = all_off("");
    let id = rig.submit("");
    assert_eq!(rig.nodes(id), "n1");
    let registration = Registration { problems: vec!["a GPU is missing".into()], ..Registration::default() };
    rig.scheduler.register(&Name::from("n1"), registration);
    rig.settle();
    assert_eq!((rig.status(id), rig.nodes(id)), ("CONFIGURING".into(), "n2".into()));
}

#[test]
fn a_booked_node_is_started_a_boot_ahead_and_nothing_backfills_into_its_boot() {
    let mut rig = all_off("SuspendExcNodes=n1");
    rig.submit("cpus=4 minutes=20");
    let wide = rig.submit("nodes=3 cpus=4 minutes=10");
    // It would fit before the booking on a node that is on.
    let long = rig.submit("cpus=4 minutes=16");
    assert_eq!((rig.planned(wide), rig.record(long).is_pending()), (Some(110 + 1200), true));
    assert_eq!(rig.scheduler.next_deadline(), Some(rig.now + 900));
    rig.wait(899);
    assert!(rig.calls(PowerProgram::Resume).is_empty());
    rig.wait(1);
    assert_eq!(rig.calls(PowerProgram::Resume), ["n[2-3]"]);
}

#[test]
fn the_rates_and_the_count_of_nodes_to_keep_hold() {
    let mut rig = all_off("SuspendRate=1\nSuspendExcNodes=n[1-3]:1");
    assert_eq!(rig.calls(PowerProgram::Suspend), ["n2"]);
    assert_eq!(rig.scheduler.next_deadline(), Some(rig.now + 50));
    rig.wait(50);
    rig.wait(1000);
    assert_eq!(rig.calls(PowerProgram::Suspend), ["n3"]);
}

#[test]
fn a_job_goes_elsewhere_when_its_node_never_comes() {
    let mut rig = all_off("");
    let id = rig.submit("");
    rig.wait(300);
    assert_eq!((rig.calls(PowerProgram::ResumeFail), rig.nodes(id)), (vec!["n1".to_owned()], "n2".into()));
}

#[test]
fn a_drain_outlasts_a_reboot_and_its_reason_outlasts_silence() {
    let mut rig = Rig::new("RebootProgram=/r\nNodeName=n1\nPartitionName=all Nodes=ALL Default=YES", "");
    rig.change("n1", NodeChange::Drain);
    rig.change("n1", NodeChange::Reboot { drains: true, next: None });
    rig.boot("n1");
    rig.scheduler.disconnected(&"n1".into());
    rig.wait(1000);
    assert_eq!(rig.scheduler.state().nodes[0].status.in_words(), ("DOWN+DRAIN".into(), "x".into()));
}

#[test]
fn a_forecast_counts_the_boot() {
    let mut rig = all_off("");
    let [first, second] =
        ["nodes=3 cpus=4 minutes=10", "nodes=3 cpus=4 minutes=10 hold"].map(|words| rig.submit(words));
    rig.apply(1, second.into(), JobAction::Release).unwrap();
    rig.settle();
    assert_eq!(rig.status(first), "CONFIGURING");
    let forecast = rig.scheduler.state().forecast(rig.scheduler.counters(), rig.now);
    let start = forecast.get(crate::scheduler::TaskId::of(rig.record(second))).map(|run| run.start);
    assert_eq!(start, Some(rig.now + 300 + 600));
}

#[test]
fn a_request_to_stop_is_met_by_a_boot_that_fails() {
    let mut rig = all_off("");
    rig.change("n1", NodeChange::PowerUp);
    rig.change("n1", NodeChange::PowerDownSoon);
    rig.wait(300);
    let status = &rig.scheduler.state().nodes[0].status;
    assert_eq!((status.power, status.power_request), (Some(crate::model::Power::Off), None));
}
