//! What `-l` asks for in Torque and PBS.

use super::syntax::{self, Row, ignored, works};
use super::translation::*;
use super::values::{count, megabytes, time_limit, yes};
use crate::model::GPU;
use crate::model::text::{digits, excerpt, items};

#[rustfmt::skip]
pub static RESOURCES: &[Row] = &[
    works("nodes", "N or hosts, with :ppn=N, :gpus=N and :FEATURE", |j, v| chunks(j, v, false)),
    works("select", "N chunks, with :ncpus, :mpiprocs, :mem, :ngpus and :host", |j, v| chunks(j, v, true)),
    works("place", "scatter, pack and excl", place),
    works("walltime", "The time limit, as [[[D:]H:]M:]S", |j, v| j.set("time", time_limit(v)?)),
    works("procs", "Tasks on any nodes", |j, v| j.set("ntasks", count(v)?)),
    works("ncpus", "CPUs on one node", cpus),
    works("mem", "Memory for the whole job; in sbatch, for each node", |j, v| put(&mut j.chunks.total_megabytes, megabytes(v)?)),
    works("vmem", "Like mem, if that is not given",
        |j, v| megabytes(v).map(|amount| j.chunks.total_megabytes = j.chunks.total_megabytes.or(Some(amount)))),
    works("pmem pvmem", "Memory for each CPU",
        |j, v| megabytes(v).map(|amount| j.megabytes_per_slot = j.megabytes_per_slot.max(Some(amount)))),
    works("gpus ngpus", "GPUs on each node", |j, v| j.add_gres(GPU, count(v)?)),
    works("file", "The least temporary disk", |j, v| j.set("tmp", megabytes(v)?)),
    works("feature", "Features that the nodes must have", |j, v| put(&mut j.features, vec![v.replace(':', "&")])),
    works("host", "A node that it must have", |j, v| j.set("nodelist", v)),
    works("qos", "The quality of service", |j, v| j.set("qos", v)),
    works("advres", "The reservation to run in", |j, v| j.set("reservation", v)),
    works("software", "Licences", |j, v| j.set("licenses", v.replace('+', ":"))),
    works("naccesspolicy", "singlejob or singleuser", access_policy),
    ignored("cput pcput", "only elapsed time is limited"),
    ignored("nice", "processes keep the usual niceness"),
    ignored("arch opsys", "use a feature"),
];

/// The nodes or chunks that a job asks for, which are all alike.
#[derive(Default)]
pub struct Chunks {
    count: u32,
    each: Chunk,
    /// From an `ncpus` that stands alone, for chunks that come later and name none.
    cpus: Option<u32>,
    hosts: Vec<String>,
    /// From `select`, whose chunks may share a node.
    may_share: bool,
    scatter: bool,
    pack: bool,
    total_megabytes: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Chunk {
    tasks: Option<u32>,
    cpus: Option<u32>,
    gpus: Option<u32>,
    megabytes: Option<u64>,
}

pub fn read(job: &mut Translation, list: &str) -> Outcome {
    for item in items(list) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let unknown = || syntax::unknown_resource(RESOURCES, name, "remove it, or ask with nodes=N:FEATURE");
        syntax::resource(RESOURCES, name).ok_or_else(unknown)?.apply(job, name, value)?;
    }
    Ok(())
}

fn chunks(job: &mut Translation, text: &str, may_share: bool) -> Outcome {
    (job.chunks.count, job.chunks.may_share, job.chunks.hosts) = (0, may_share, Vec::new());
    // Slurm reads `3+ppn=2` as `3:ppn=2`.
    let text = if may_share { text.into() } else { text.replace("+ppn=", ":ppn=") };
    for (index, group) in text.split('+').enumerate() {
        let mut parts = group.trim_end_matches("#shared").split(':').peekable();
        let number = match parts.next_if(|first| !first.contains('=')) {
            Some("") => return Err("start with a number of nodes".into()),
            Some(first) => digits(first).unwrap_or_else(|| {
                job.chunks.hosts.push(first.into());
                1
            }),
            None => 1,
        };
        let mut chunk = Chunk { cpus: job.chunks.cpus, ..Chunk::default() };
        parts.try_for_each(|part| property(job, &mut chunk, part))?;
        if number == 0 || (index > 0 && chunk != job.chunks.each) {
            return Err("ask for one or more nodes, and for the same on each".into());
        }
        (job.chunks.count, job.chunks.each) = (job.chunks.count.saturating_add(number), chunk);
    }
    Ok(())
}

fn cpus(job: &mut Translation, text: &str) -> Outcome {
    job.chunks.cpus = Some(count(text)?);
    job.chunks.each.cpus = job.chunks.cpus;
    Ok(())
}

fn property(job: &mut Translation, chunk: &mut Chunk, part: &str) -> Outcome {
    let (name, value) = part.split_once('=').unwrap_or((part, ""));
    match name.to_ascii_lowercase().as_str() {
        "ppn" | "mpiprocs" => chunk.tasks = Some(count(value)?),
        "ncpus" => chunk.cpus = Some(count(value)?),
        "gpus" | "ngpus" => chunk.gpus = Some(count(value)?),
        "mem" => chunk.megabytes = Some(megabytes(value)?),
        "host" | "vnode" => job.chunks.hosts.push(value.into()),
        "ompthreads" => job.export_some(&format!("OMP_NUM_THREADS={}", count(value)?))?,
        // The compute modes of GPUs, which are left alone.
        "default" | "shared" | "exclusive_process" | "exclusive_thread" => {}
        _ if yes(value) == Ok(true) && !name.is_empty() => job.features.push(name.into()),
        _ => {
            return Err(format!(
                "`{}` is not known; use ppn, ncpus, mpiprocs, mem, gpus, host or a feature",
                excerpt(part)
            ));
        }
    }
    Ok(())
}

fn place(job: &mut Translation, text: &str) -> Outcome {
    text.split(':').try_for_each(|word| match word {
        "scatter" | "vscatter" => put(&mut job.chunks.scatter, true),
        "pack" => put(&mut job.chunks.pack, true),
        "excl" | "exclhost" => job.set("exclusive", ""),
        "free" | "shared" => Ok(()),
        _ => Err("choose from free, pack, scatter, excl and shared".into()),
    })
}

fn access_policy(job: &mut Translation, text: &str) -> Outcome {
    match text.to_ascii_lowercase().as_str() {
        "singlejob" | "singletask" => job.set("exclusive", ""),
        "singleuser" => job.set("exclusive", "user"),
        "shared" => Ok(()),
        _ => Err("choose from singlejob, singleuser and shared".into()),
    }
}

impl Chunks {
    /// Slurm's `sbatch` takes `mem` for each node, where Torque takes it for all together.
    pub fn count_memory_by_node(&mut self) {
        if !self.may_share {
            self.each.megabytes = self.each.megabytes.or(self.total_megabytes.take());
        }
    }

    pub fn settle(self, job: &mut Translation) -> Outcome {
        let count = self.count.max(u32::from(self.each.cpus.is_some()));
        let tasks = self.each.tasks.unwrap_or(1).max(1);
        let cpus = self.each.cpus.map(|cpus| cpus.div_ceil(tasks).max(1));
        let megabytes = self.each.megabytes.or(self.total_megabytes.map(|total| total.div_ceil(count.max(1).into())));
        cpus.map_or(Ok(()), |cpus| job.set("cpus-per-task", cpus))?;
        if !self.hosts.is_empty() {
            job.set("nodelist", self.hosts.join(","))?;
        }
        let is_loose = self.may_share && count > 1 && tasks == 1 && !self.scatter && self.each.gpus.is_none();
        if is_loose && !self.pack {
            job.megabytes_per_slot =
                megabytes.map(|each| each.div_ceil(cpus.unwrap_or(1).into())).or(job.megabytes_per_slot);
            return job.set("ntasks", count);
        }
        let per_node = if self.pack { count.max(1) } else { 1 };
        if count > 0 {
            job.unset("ntasks");
            job.set("nodes", count / per_node)?;
            job.set("ntasks-per-node", tasks.saturating_mul(per_node))?;
        }
        self.each.gpus.map_or(Ok(()), |gpus| job.add_gres(GPU, gpus.saturating_mul(per_node)))?;
        let Some(megabytes) = megabytes else { return Ok(()) };
        job.megabytes_per_slot = None;
        job.set("mem", megabytes.saturating_mul(per_node.into()))
    }
}
