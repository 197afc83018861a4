//! The fields of `squeue` that need no more of a waiting job than its summary, which is much quicker to fetch.

use super::cells::{self, NA, NULL, filled};
use super::job_row::{Listing, priority_fraction, rank};
use crate::commands::table::Cell;
use crate::commands::table::Source::{self, Own, Shared};
use crate::model::text::gres;
use crate::model::{JobState, Name, Per};
use crate::protocol::views::{Group, Summary};

pub struct SummaryRow<'a> {
    pub job: &'a Summary,
    pub name: &'a Name,
}

/// What the field of this name in `JobRow::FIELDS` shows, if a summary has it.
pub fn shown<'g, 'r>(field: &str, group: &'g Group, listing: &Listing) -> Option<Source<'g, SummaryRow<'r>>> {
    Some(match field {
        "Account" => Shared(Cell::or(group.account.as_ref(), NULL)),
        "JobArrayId" | "JobId" => Own(|r| r.job.id.0.into()),
        "MinMemory" if listing.in_megabytes => Own(|r| cells::unconverted(r.job.memory_mb)),
        "MinMemory" => Own(|r| cells::megabytes(r.job.memory_mb)),
        "Name" => Own(|r| r.name.into()),
        "NodeList" => Shared(Cell::BLANK),
        "NumCPUs" => Own(|r| r.job.cpus.into()),
        "NumNodes" => Own(|r| r.job.nodes.into()),
        "Partition" => Shared((&group.partition).into()),
        "Priority" => Own(|r| priority_fraction(r.job.priority)),
        "PriorityLong" => Own(|r| r.job.priority.into()),
        "QOS" => Shared(filled(&group.qos, NULL)),
        "Reason" => Shared((&group.reason).into()),
        "ReasonList" => Shared(format!("({})", group.reason).into()),
        "StartTime" => Shared(Cell::Unbounded(NA)),
        "State" => Shared(JobState::Pending.name().into()),
        "StateCompact" => Shared(JobState::Pending.code().into()),
        "SubmitTime" => Own(|r| r.job.submitted.into()),
        "TimeLeft" | "TimeLimit" => Own(|r| cells::bound(r.job.time_limit.map(Cell::Short))),
        "TimeUsed" => Shared(Cell::Short(0)),
        "UserId" => Shared(group.owner.uid.into()),
        "UserName" => Shared((&group.owner.name).into()),
        _ => Shared(Cell::or(gres::format(&group.gres, gres_per(field)?), NA)),
    })
}

/// What it sorts by.
pub fn ranked<'g, 'r>(field: &str, group: &'g Group, listing: &Listing) -> Option<Source<'g, SummaryRow<'r>>> {
    match field {
        "JobArrayId" => Some(Own(|r| rank(r.job.id, None).into())),
        _ => shown(field, group, listing),
    }
}

pub fn has(field: &str) -> bool {
    shown(field, &Group::default(), &Listing::default()).is_some()
}

pub fn gres_per(field: &str) -> Option<Per> {
    match field {
        "tres-per-job" => Some(Per::Job),
        "tres-per-node" => Some(Per::Node),
        "tres-per-socket" => Some(Per::Socket),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::job_row::JobRow;
    use super::*;
    use crate::protocol::views::{JobView, Summariser};
    use crate::scheduler::rig::{Rig, job};

    #[test]
    fn a_summary_shows_and_sorts_as_its_job_does_in_every_field_that_it_has() {
        let mut rig = Rig::new(
            "GresTypes=gpu\nNodeName=n[1-4] CPUs=8 RealMemory=4096 Gres=gpu:2\nPartitionName=main Nodes=ALL Default=YES\n\
             PartitionName=side Nodes=ALL",
            "",
        );
        let jobs = [
            (1, "name=a cpus=3 minutes=7"),
            (1, "name=b nodes=2 gpus=1 mem=2048"),
            (2, "cpus=8 all_gpus=2"),
            (1, "name=c partition=side"),
            (1, "name=c gpus=1"),
            (1, "minutes=900"),
        ];
        for (uid, words) in jobs {
            rig.enqueue(uid, job(words)).unwrap();
        }
        let (mut views, mut summariser) = (Vec::new(), Summariser::new(true));
        for (job, number) in rig.scheduler.state().jobs().zip(0..) {
            let reason = if number < 5 { "Priority" } else { "Licenses" };
            assert!(Summary::suits(job));
            summariser.add(job, 10 + number, reason.into(), 1 + number);
            let (job, reason) = (job.clone(), reason.into());
            views.push(JobView { job, priority: 10 + number, reason, nodes: 1 + number, planned: None });
        }
        let summaries = summariser.finish();
        assert_eq!(Vec::from_iter(summaries.jobs.iter().map(|job| job.group)), [0, 1, 2, 3, 1, 4]);

        for in_megabytes in [false, true] {
            let listing = Listing { now: rig.now + 5, in_megabytes, ..Listing::default() };
            let fields = Vec::from_iter(JobRow::FIELDS.iter().filter(|field| has(field.name)));
            assert_eq!(fields.len(), 26);
            for (view, summary) in views.iter().zip(&summaries.jobs) {
                let (row, group) = (JobRow::new(view, &listing), &summaries.groups[summary.group as usize]);
                let own = SummaryRow { job: summary, name: &summaries.names[summary.name as usize] };
                let cell = |source| match source {
                    Some(Shared(cell)) => Some(cell),
                    Some(Own(value)) => Some(value(&own)),
                    None => None,
                };
                for field in &fields {
                    assert_eq!(cell(shown(field.name, group, &listing)), Some(field.value(&row)), "{}", field.name);
                    assert_eq!(cell(ranked(field.name, group, &listing)), Some(field.rank(&row)), "{}", field.name);
                }
            }
        }
    }
}
