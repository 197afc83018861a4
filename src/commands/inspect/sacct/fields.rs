//! The fields of `sacct`.

use super::record::{Across, Record, cpu_ms, times};
use super::units::{cpu_time, energy};
use crate::commands::inspect::cells::{self, granted_hosts};
use crate::commands::inspect::job_row::stream;
use crate::commands::table::json::Shape::*;
use crate::commands::table::{Cell, Field};
use crate::model::Tres;
use crate::protocol::views::{gres_label, job_label};

type F<'a> = Field<Record<'a>>;

impl<'a> Record<'a> {
    /// By name, as a prefix means the first field that it fits.
    #[rustfmt::skip]
    pub const FIELDS: &'a [F<'a>] = &[
        F::new("Account", |r| r.job.terms.account.as_ref().into()).json("account", Text),
        F::new("AdminComment", |r| r.of_job(r.job.spec.admin_comment.as_ref())).width(15).json("comment.administrator", Text),
        F::new("AllocCPUS", |r| r.cpus().into()),
        F::new("AllocNodes", |r| r.grants().len().into()).json("allocation_nodes", Number),
        F::new("AllocTRES", |r| r.allocated().map(|tres| r.listing.units.tres(tres)).into()),
        F::fixed("AssocID", "0").width(7),
        F::new("AveCPU", |r| r.mean(cpu_ms).map(|ms| Cell::Long((ms / 1000) as i64)).into()),
        F::fixed("AveCPUFreq", ""),
        F::new("AveDiskRead", |r| r.bytes(r.mean(|used| used.read_bytes))).width(14),
        F::new("AveDiskWrite", |r| r.bytes(r.mean(|used| used.written_bytes))).width(14),
        F::new("AvePages", |r| r.mean(|used| used.major_faults).into()),
        F::new("AveRSS", |r| r.kilobytes(r.mean(|used| used.summed_rss_kb))),
        F::fixed("AveVMSize", ""),
        F::fixed("BlockID", "").width(16),
        F::new("Cluster", |r| (&r.history.cluster).into()).json("cluster", Text),
        F::new("Comment", |r| r.of_job(r.job.spec.comment.as_ref())).width(14).json("comment.job", Text),
        F::new("Constraints", |r| r.of_job(r.job.spec.needs.constraint.as_ref().map(|it| &it.text))).width(19).json("constraints", Text),
        F::new("ConsumedEnergy", |r| r.joules().map(energy).into()).width(14),
        F::new("ConsumedEnergyRaw", |r| r.joules().into()).width(17),
        F::fixed("Container", "").width(19).json("container", Text),
        F::new("CPUTime", |r| Cell::Long(r.cpu_seconds())),
        F::new("CPUTimeRAW", |r| r.cpu_seconds().into()),
        F::new("DBIndex", |r| (u64::from(r.job.restarts) << 32 | u64::from(r.job.id.0)).into()).width(-21),
        F::new("DerivedExitCode", |r| r.of_job(cells::exit(r.derived_exit()))).width(15),
        F::new("Elapsed", |r| Cell::Long(r.elapsed())),
        F::new("ElapsedRaw", |r| r.elapsed().into()).json("time.elapsed", Number),
        F::new("Eligible", |r| Cell::or(r.eligible(), "Unknown")).width(19).json("time.eligible", Number),
        F::new("End", |r| Cell::or(r.end(), "Unknown")).width(19).json("time.end", Number),
        F::new("ExitCode", |r| cells::exit(r.exit())).width(8),
        F::new("Extra", |r| r.of_job(r.job.spec.annotations.as_ref().and_then(|it| it.extra.as_ref()))).width(14).json("extra", Text),
        F::new("FailedNode", |r| r.of_job(r.failed_node())).width(8).json("failed_node", Text),
        F::new("Flags", |r| r.of_job(r.flags())).width(19),
        F::new("GID", |r| r.of_job(r.job.owner.gid)).width(6),
        F::new("Group", |r| r.of_job(&r.job.owner.group)).width(9).json("group", Text),
        F::new("JobID", |r| r.with_step(job_label(r.job))).width(-12),
        F::new("JobIDRaw", |r| r.with_step(r.job.id.to_string())).width(-12),
        F::new("JobName", |r| r.step.map_or(&r.job.spec.name, |(_, step)| &step.name).into()).json("name", Text),
        F::new("Layout", |r| r.step.map(|_| "Unknown").into()).width(9),
        F::new("Licenses", |r| r.of_job(cells::licenses(&r.job.spec.needs.licenses, ""))).json("licenses", Text),
        F::new("MaxDiskRead", |r| r.bytes(r.of_only_task(|used| used.read_bytes))).width(12),
        F::new("MaxDiskReadNode", |r| r.only_node()).width(15),
        F::new("MaxDiskReadTask", |r| r.of_only_task(|_| 0).into()).width(15),
        F::new("MaxDiskWrite", |r| r.bytes(r.of_only_task(|used| used.written_bytes))).width(12),
        F::new("MaxDiskWriteNode", |r| r.only_node()).width(16),
        F::new("MaxDiskWriteTask", |r| r.of_only_task(|_| 0).into()).width(16),
        F::new("MaxPages", |r| r.of_only_task(|used| used.major_faults).into()).width(8),
        F::new("MaxPagesNode", |r| r.only_node()).width(12),
        F::new("MaxPagesTask", |r| r.of_only_task(|_| 0).into()).width(14),
        F::new("MaxRSS", |r| r.kilobytes(r.measured().map(|step| step.usage.peak_rss_kb))),
        F::new("MaxRSSNode", |r| r.only_node()),
        F::new("MaxRSSTask", |r| r.of_only_task(|_| 0).into()),
        F::fixed("MaxVMSize", ""),
        F::fixed("MaxVMSizeNode", "").width(14),
        F::fixed("MaxVMSizeTask", "").width(14),
        F::new("McsLabel", |r| r.of_job(r.job.spec.needs.mcs_label())).width(12).json("mcs.label", Text),
        F::new("MinCPU", |r| r.of_only_task(cpu_ms).map(|ms| Cell::Long((ms / 1000) as i64)).into()),
        F::new("MinCPUNode", |r| r.only_node()),
        F::new("MinCPUTask", |r| r.of_only_task(|_| 0).into()),
        F::new("NCPUS", |r| r.cpus().into()),
        F::new("NNodes", |r| r.allocated().unwrap_or(&r.job.terms.requested).nodes.into()).width(8),
        F::new("NodeList", |r| cells::filled(granted_hosts(r.grants(), "").to_string(), "None assigned")).width(15).json("nodes", Text),
        F::new("NTasks", |r| r.step.map(|(_, step)| step.tasks()).into()).width(8),
        F::new("Partition", |r| r.of_job(Cell::list(r.job.partitions(), ""))).json("partition", Text),
        F::new("Planned", |r| r.of_job(Cell::Long(r.waited()))).json("time.planned", Optional),
        F::new("PlannedCPU", |r| r.of_job(Cell::Long(times(r.waited(), r.job.terms.requested.cpus)))),
        F::new("PlannedCPURAW", |r| r.of_job(times(r.waited(), r.job.terms.requested.cpus))).width(13),
        F::new("Priority", |r| r.of_job(r.job.run().map_or(r.history.view.priority, |run| run.priority))).json("priority", Optional),
        F::new("QOS", |r| r.of_job(&r.job.terms.qos)).json("qos", Text),
        F::fixed("QOSRAW", "").width(6),
        F::new("QOSREQ", |r| r.of_job(r.job.spec.qos.as_ref())).json("qosreq", Text),
        F::new("Reason", |r| r.of_job(r.reason())).width(22).json("state.reason", Text),
        F::fixed("ReqCPUFreq", "Unknown"),
        F::fixed("ReqCPUFreqGov", "Unknown").width(13),
        F::fixed("ReqCPUFreqMax", "Unknown").width(13),
        F::fixed("ReqCPUFreqMin", "Unknown").width(13),
        F::new("ReqCPUS", |r| r.requested().cpus.into()).width(8).json("required.CPUs", Number),
        F::new("ReqMem", |r| r.of_job(r.listing.units.megabytes(r.job.terms.requested.memory_mb))),
        F::new("ReqNodes", |r| r.requested().nodes.into()).width(8),
        F::new("ReqTRES", |r| r.of_job(r.listing.units.tres(&r.job.terms.requested))),
        F::new("Reservation", |r| r.of_job(r.job.spec.reservation.as_ref())).width(20).json("reservation.name", Text),
        F::fixed("ReservationId", "").width(8),
        F::new("Restarts", |r| r.of_job(r.job.restarts)).width(8).json("restart_cnt", Number),
        F::fixed("SLUID", "").width(14),
        F::new("Start", |r| Cell::or(r.start(), if r.end().is_some() { "None" } else { "Unknown" })).width(19).json("time.start", Number),
        F::new("State", |r| r.state_and_cause()),
        F::new("StdErr", |r| r.of_job(stream(r.job, 2, r.listing.expand_patterns))).width(20).json("stderr", Text),
        F::new("StdIn", |r| r.of_job(stream(r.job, 0, r.listing.expand_patterns))).width(20).json("stdin", Text),
        F::new("StdOut", |r| r.of_job(stream(r.job, 1, r.listing.expand_patterns))).width(20).json("stdout", Text),
        F::new("Submit", |r| r.step.map_or(r.job.submitted, |(_, step)| step.started).into()).width(19).json("time.submission", Number),
        F::new("SubmitLine", |r| r.step.map_or(&r.job.spec.origin.line, |(_, step)| &step.line).into()).width(20).json("submit_line", Text),
        F::new("Suspended", |r| Cell::Long(r.suspended())).json("time.suspended", Number),
        F::new("SystemComment", |r| r.of_job(r.system_comment())).width(15).json("comment.system", Text),
        F::new("SystemCPU", |r| cpu_time(r.usage().system_ms)),
        F::new("Timelimit", |r| r.of_job(r.time_limit())).json("time.limit", Minutes),
        F::new("TimelimitRaw", |r| r.of_job(cells::bound(r.job.terms.time_limit.seconds().map(|limit| limit / 60)))),
        F::new("TotalCPU", |r| cpu_time(cpu_ms(&r.usage()))),
        F::new("TRESUsageInAve", |r| r.taken_in(Across::Mean)).width(14),
        F::new("TRESUsageInMax", |r| r.taken_in(Across::Most)).width(14),
        F::fixed("TRESUsageInMaxNode", "").width(18),
        F::fixed("TRESUsageInMaxTask", "").width(18),
        F::new("TRESUsageInMin", |r| r.taken_in(Across::Least)).width(14),
        F::fixed("TRESUsageInMinNode", "").width(18),
        F::fixed("TRESUsageInMinTask", "").width(18),
        F::new("TRESUsageInTot", |r| r.taken_in(Across::Total)).width(14),
        F::new("TRESUsageOutAve", |r| put_out(r.mean(|used| used.written_bytes))).width(15),
        F::new("TRESUsageOutMax", |r| put_out(r.of_only_task(|used| used.written_bytes))).width(15),
        F::fixed("TRESUsageOutMaxNode", "").width(19),
        F::fixed("TRESUsageOutMaxTask", "").width(19),
        F::new("TRESUsageOutMin", |r| put_out(r.of_only_task(|used| used.written_bytes))).width(15),
        F::fixed("TRESUsageOutMinNode", "").width(19),
        F::fixed("TRESUsageOutMinTask", "").width(19),
        F::new("TRESUsageOutTot", |r| put_out(r.total(|used| used.written_bytes))).width(15),
        F::new("UID", |r| r.of_job(r.job.owner.uid)).width(6),
        F::new("User", |r| r.of_job(&r.job.owner.name)).width(9).json("user", Text),
        F::new("UserCPU", |r| cpu_time(r.usage().user_ms)),
        F::new("WCKey", |r| r.of_job(r.job.spec.wckey.as_ref())).json("wckey.wckey", Text),
        F::new("WCKeyID", |r| r.of_job(0)),
        F::new("WorkDir", |r| r.of_job(&r.job.spec.files.work_dir)).width(20).json("working_directory", Text),
        // Slurm has dropped these, and monitoring tools still ask for them.
        F::new("AllocGRES", |r| r.allocated().map(generic_resources).into()).width(12).unlisted(),
        F::new("ReqGRES", |r| generic_resources(r.requested()).into()).width(12).unlisted(),
    ];
}

fn put_out(bytes: Option<u64>) -> Cell<'static> {
    bytes.map(|bytes| format!("fs/disk={bytes}")).into()
}

fn generic_resources(tres: &Tres) -> String {
    let untyped = tres.iter().filter(|(name, _)| !name.contains(':'));
    let labels = untyped.filter_map(|(name, count)| Some(gres_label(name.strip_prefix("gres/")?, None, count)));
    labels.collect::<Vec<_>>().join(",")
}
