//! Queues, hosts and jobs that are named by pattern.

use super::translation::Translation;
use super::{fits, parse_job};
use crate::commands::host;
use crate::commands::submit::options::Mistake;
use crate::model::edits::JobFilter;
use crate::model::text::{excerpt, hostlist};
use crate::model::{JobId, JobRef, Name};
use crate::protocol::client::Client;
use crate::protocol::requests::{ListJobs, ListNodes};
use crate::protocol::views::ClusterView;

/// Asks the cluster what the patterns for queues, hosts and jobs stand for.
pub fn resolve(mut job: Translation, client: &mut Client) -> Result<Translation, Mistake> {
    if !job.queues.is_empty() || job.hosts.is_some() {
        choose_places(&mut job, &client.ask(ListNodes)?).map_err(Mistake::error)?;
    }
    let mut own_jobs = Vec::new();
    if job.parents.iter().any(|(_, parent)| parse_job(parent).is_none()) {
        let filter = JobFilter { users: vec![host::own_uid()], ..JobFilter::default() };
        let views = client.list(ListJobs { filter, with_ended: false, with_hidden: true })?;
        own_jobs.extend(views.iter().map(|view| (view.job.family(), view.job.spec.name.clone())));
    }
    dependency(&job, &own_jobs).map_or(Ok(()), |list| job.set("dependency", list)).map_err(Mistake::error)?;
    Ok(job)
}

fn choose_places(job: &mut Translation, cluster: &ClusterView) -> Result<(), String> {
    let mut partitions = Vec::new();
    for pattern in &job.queues {
        let all = cluster.partitions.iter().map(|view| view.partition.name.as_str());
        let found: Vec<_> = all.filter(|name| fits(pattern, name)).collect();
        partitions.push(if found.is_empty() { pattern.clone() } else { found.join(",") });
    }
    job.set("partition", partitions.join(","))?;
    let Some(pattern) = job.hosts.clone() else { return Ok(()) };
    let (excludes, choices) = pattern.strip_prefix('!').map_or((false, pattern.as_str()), |rest| (true, rest));
    let is_named = |name: &str| choices.trim_matches(['(', ')']).split('|').any(|choice| fits(choice, name));
    let others: Vec<_> =
        cluster.nodes.iter().map(|node| &node.spec.name).filter(|name| is_named(name) == excludes).collect();
    if others.len() == cluster.nodes.len() {
        return Err(format!("no node's name fits {}", excerpt(&pattern)));
    }
    job.set("exclude", hostlist::fold(others))
}

/// As `--dependency` takes it. A name that no job has is nothing to wait for.
pub fn dependency(job: &Translation, own_jobs: &[(JobId, Name)]) -> Option<String> {
    let clauses = job.parents.iter().flat_map(|(kind, parent)| {
        let parents: Vec<String> = match parse_job(parent) {
            Some(JobRef { id, tasks: Some(tasks), .. }) => tasks.iter().map(|task| format!("{id}_{task}")).collect(),
            Some(whole) => vec![whole.id.to_string()],
            None => own_jobs.iter().filter(|(_, name)| fits(parent, name)).map(|(id, _)| id.to_string()).collect(),
        };
        parents.into_iter().map(move |parent| format!("{kind}:{parent}"))
    });
    Some(clauses.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty())
}
