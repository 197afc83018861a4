//! What `-l` asks for in Grid Engine.

use super::syntax::{self, Row, ignored, works};
use super::translation::*;
use super::values::{count, megabytes, time_limit, yes};
use crate::commands::submit::options::Source;
use crate::model::GPU;
use crate::model::text::{digits, excerpt, items};

#[rustfmt::skip]
pub static RESOURCES: &[Row] = &[
    works("h_rt", "The time limit, as seconds or H:M:S", |j, v| j.set("time", time_limit(v)?)),
    works("s_rt", "When the script gets USR1, ahead of h_rt. Without h_rt it is the time limit, and sends nothing",
        |j, v| put(&mut j.soft_limit, time_limit(v)?)),
    works("h_vmem s_vmem h_rss h_data mem_free mf m_mem_free virtual_free vf tmem mem",
        "Memory for each slot; the largest of them counts", memory),
    works("gpu gpus ngpus cuda", "GPUs on each node", |j, v| j.add_gres(GPU, count(v).or(yes(v).map(u32::from))?)),
    works("hostname h", "The nodes that it may have, with *, | and !", |j, v| put(&mut j.hosts, v.to_owned())),
    works("qname q", "The partition", |j, v| put(&mut j.queues, vec![v.to_owned()])),
    works("exclusive excl", "Share nodes with no other job",
        |j, v| if yes(v)? { j.set("exclusive", "") } else { Ok(()) }),
    works("tmpfs tscratch", "The least temporary disk", |j, v| j.set("tmp", megabytes(v)?)),
    ignored("h_cpu s_cpu", "only elapsed time is limited"),
    ignored("h_stack s_stack h_fsize s_fsize h_core s_core", "set it with ulimit in the script"),
    ignored("arch a", "use a feature"),
];

/// The command line overrides the script, even with less.
fn memory(job: &mut Translation, text: &str) -> Outcome {
    let is_override = job.source == Source::CommandLine && !job.memory_was_typed;
    job.memory_was_typed |= is_override;
    job.megabytes_per_slot = job.megabytes_per_slot.filter(|_| !is_override).max(Some(megabytes(text)?));
    Ok(())
}

/// A site's own name is a feature if it is true, and a generic resource if it is counted.
pub fn read(job: &mut Translation, list: &str) -> Outcome {
    for item in items(list) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match (syntax::resource(RESOURCES, name), digits(value)) {
            _ if job.soft => job.hints.push(format!("{}the -soft request {} has no effect", job.source, excerpt(name))),
            (Some(row), _) => row.apply(job, name, value)?,
            (None, Some(count)) => job.add_gres(name, count)?,
            (None, None) if yes(value) == Ok(true) => job.features.push(name.into()),
            (None, None) => return Err(syntax::unknown_resource(RESOURCES, name, "remove it")),
        }
    }
    Ok(())
}
