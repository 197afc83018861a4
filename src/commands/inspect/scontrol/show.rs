//! `scontrol show`.

use std::process::ExitCode;

use anyhow::Context;

use super::paragraphs::{JOB, NODE, PARTITION, RESERVATION, STEP};
use super::template::Template;
use super::words::{self, Vocabulary, complaint};
use super::{Session, assoc_mgr, config, daemons};
use crate::commands::host;
use crate::commands::inspect::cells::{NULL, filled, granted_hosts};
use crate::commands::inspect::job_row::{JobRow, Listing, granted_gres};
use crate::commands::inspect::options::failed;
use crate::commands::inspect::step_fields::StepRow;
use crate::commands::inspect::{arrays, node_fields, partition_fields, reservation_fields};
use crate::commands::table::json::Shape;
use crate::commands::table::{self, Field, json};
use crate::model::edits::JobFilter;
use crate::model::text::{hostlist, job_ref, moment};
use crate::model::{FailureKind, Grant, GresGrant, JobRef, Name, StepId, Switch};
use crate::protocol::requests::{ListJobs, ListLicenses, ListNodes, ListReservations, Ping};
use crate::protocol::views::{BaseState, JobView, LicenseView, gres_label};

type Show = fn(&mut Session, Option<&str>) -> anyhow::Result<ExitCode>;

/// A prefix means the first that it fits.
pub const ENTITIES: &Vocabulary<Show> = &[
    ("job jobs jobid", jobs),
    ("node nodes nodename", nodes),
    ("partition partitions partitionname", partitions),
    ("reservation reservations reservationname", reservations),
    ("step steps stepid", steps),
    ("licenses licences licensename", licenses),
    ("config configuration", config::show),
    ("hostnames", |_, list| print_lines(hosts_or_own(list)?)),
    ("hostlist", |_, list| print_lines([hostlist::fold(read_hosts(list)?)])),
    ("hostlistsorted", sorted_hostlist),
    ("aliases", aliases),
    ("slurmd", daemons::show_agent),
    ("daemons", daemons::show_local),
    ("topology", topology),
    // What a cluster without them prints is nothing.
    ("federation burstbuffer frontend", |_, _| Ok(ExitCode::SUCCESS)),
];

pub const LICENSE_FIELDS: &[Field<LicenseView>] = &[
    Field::<LicenseView>::new("LicenseName", |it| (&it.name).into()).json("LicenseName", Shape::Text),
    Field::<LicenseView>::new("Total", |it| it.total.into()).json("Total", Shape::Number),
    Field::<LicenseView>::new("Used", |it| it.used.into()).json("Used", Shape::Number),
    Field::<LicenseView>::new("Free", |it| it.total.saturating_sub(it.used).into()).json("Free", Shape::Number),
    Field::<LicenseView>::new("Reserved", |it| it.reserved.into()).json("Reserved", Shape::Number),
    Field::<LicenseView>::new("Remote", |it| if it.remote.is_some() { "yes" } else { "no" }.into())
        .json("Remote", Shape::Flag),
];

pub fn run(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    if let [entity, conditions @ ..] = words
        && (entity.len() > 1 && words::starts_any(entity, "assoc_mgr cache"))
    {
        return assoc_mgr::show(session, conditions);
    }
    let (entity, name) = match words {
        [word] => word.split_once('=').map_or((word.as_str(), None), |(entity, name)| (entity, Some(name))),
        [entity, name] => (entity.as_str(), Some(name.as_str())),
        [] => return Err(complaint("too few arguments for keyword:show", "try `scontrol show job 7`")),
        _ => return Err(complaint("too many arguments for keyword:show", "put commas between names, and no blanks")),
    };
    let first_that_fits = || ENTITIES.iter().find(|(names, _)| words::starts_any(entity, names));
    let (_, show) = words::find(ENTITIES, entity)
        .or_else(|hint| first_that_fits().ok_or(hint))
        .map_err(|hint| complaint(format!("invalid entity:{entity} for keyword:show "), hint))?;
    show(session, name)
}

fn jobs(session: &mut Session, id: Option<&str>) -> anyhow::Result<ExitCode> {
    let named = parse_id(id)?;
    let (mut views, listing) = fetch_jobs(session, &named)?;
    if views.is_empty() && id.is_some() {
        return Err(failed("slurm_load_jobs error")(FailureKind::NoSuchJob.into()).into());
    }
    if views.iter().any(|view| view.job.component().is_some()) {
        // Components stay in order, though they end in any.
        views.sort_by_key(|view| view.job.array_id());
    }
    let references: Vec<_> = named.into_iter().map(|(job, _)| job).collect();
    views.iter_mut().for_each(|view| arrays::narrow(view, &references));
    arrays::star_parents(&mut session.client, &mut views);
    let rows = views.iter().map(|view| JobRow::new(view, &listing));
    if let Some(notation) = session.notation {
        notation.print_list("jobs", rows)?;
    } else if views.is_empty() {
        table::print("No jobs in the system\n")?;
    } else {
        let template = Template::new(JOB, &[JobRow::DETAILS, JobRow::FIELDS], session.form);
        table::print_rows(String::new(), rows, |text, row| {
            template.write(text, &row, &if session.form.details { placement(row.grants()) } else { Vec::new() });
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What the job holds on each node. Neighbours that hold the same share a line.
fn placement(grants: &[Grant]) -> Vec<String> {
    let mut totals: Vec<GresGrant> = Vec::new();
    for gres in grants.iter().flat_map(|grant| &grant.gres) {
        match totals.iter_mut().find(|total| (&total.name, &total.kind) == (&gres.name, &gres.kind)) {
            Some(total) => total.count += gres.count,
            None => totals.push(gres.clone()),
        }
    }
    let totals: Vec<_> = totals.iter().map(|gres| gres_label(&gres.name, gres.kind.as_ref(), gres.count)).collect();
    let held = |grant: &Grant| format!("CPU_IDs={} Mem={} GRES={}", grant.cpus, grant.memory_mb, granted_gres(grant));
    let alike = grants.chunk_by(|a, b| held(a) == held(b));
    let lines = alike.map(|grants| format!("  Nodes={} {}", granted_hosts(grants, ""), held(&grants[0])));
    grants.first().map(|_| format!("JOB_GRES={}", filled(totals.join(","), NULL))).into_iter().chain(lines).collect()
}

/// Every switch, or one, or those above a node.
fn topology(session: &mut Session, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let all = session.client.ask(ListNodes).map_err(failed("slurm_load_topo error"))?.switches;
    let is_named =
        |switch: &&Switch| name.is_none_or(|name| switch.name == name || switch.nodes.iter().any(|node| node == name));
    let line = |Switch { name, level, link_speed, nodes, children }: &Switch| {
        let beneath =
            if children.is_empty() { String::new() } else { format!(" Switches={}", hostlist::fold(children)) };
        format!("SwitchName={name} Level={level} LinkSpeed={link_speed} Nodes={}{beneath}", hostlist::fold(nodes))
    };
    let lines: Vec<_> = all.iter().filter(is_named).map(line).collect();
    match name.filter(|_| lines.is_empty() && !all.is_empty()) {
        Some(name) => Err(complaint(
            format!("Topology information contains no switch or node named {name}"),
            "`scontrol show topology` lists them",
        )),
        None => print_lines(lines),
    }
}

fn steps(session: &mut Session, id: Option<&str>) -> anyhow::Result<ExitCode> {
    let named = parse_id(id)?;
    let (views, listing) = fetch_jobs(session, &named)?;
    let rows = StepRow::running(&views, &named, &listing);
    let missing = id.filter(|_| rows.is_empty()).map(|id| format!("Job step {id} not found\n"));
    let kind = Kind { key: "steps", lines: STEP, tables: &[StepRow::DETAILS, StepRow::FIELDS] };
    kind.print(session, &rows.iter().collect::<Vec<_>>(), "No job steps in the system\n", missing)
}

fn parse_id(id: Option<&str>) -> anyhow::Result<Vec<(JobRef, Option<StepId>)>> {
    let refuse = |error| complaint("scontrol_print_job error: Invalid job id specified", format!("{error}"));
    id.map_or(Ok(Vec::new()), |id| job_ref::parse_list(id).map_err(refuse))
}

fn fetch_jobs(session: &mut Session, named: &[(JobRef, Option<StepId>)]) -> anyhow::Result<(Vec<JobView>, Listing)> {
    let filter = JobFilter { jobs: named.iter().map(|(job, _)| job.clone()).collect(), ..JobFilter::default() };
    let request = ListJobs { filter, with_ended: true, with_hidden: session.all || !named.is_empty() };
    let views = session.client.list(request).map_err(failed("slurm_load_jobs error"))?;
    let cluster = if session.notation.is_some() { session.client.ask(Ping)?.cluster } else { Name::default() };
    Ok((views, Listing { now: host::now(), cluster, ..Listing::default() }))
}

fn nodes(session: &mut Session, list: Option<&str>) -> anyhow::Result<ExitCode> {
    let nodes = session.client.ask(ListNodes).map_err(failed("slurm_load_node error"))?.nodes;
    let mut missing = None;
    let rows: Vec<_> = match list.filter(|list| !list.eq_ignore_ascii_case("all")) {
        None => nodes.iter().filter(|node| session.future || node.state().base != BaseState::Future).collect(),
        Some(list) => {
            let find = |name: Name| {
                let found = nodes.iter().find(|node| node.spec.name == name);
                if found.is_none() {
                    *missing.get_or_insert_default() += format!("Node {name} not found\n").as_str();
                }
                found
            };
            hostlist::expand(list)?.into_iter().filter_map(find).collect()
        }
    };
    Kind { key: "nodes", lines: NODE, tables: &[node_fields::FIELDS] }.print(
        session,
        &rows,
        "No nodes in the system\n",
        missing,
    )
}

fn partitions(session: &mut Session, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let views = session.client.ask(ListNodes).map_err(failed("slurm_load_partitions error"))?.partitions;
    let rows = views.iter().filter(|view| name.map_or(view.visible || session.all, |name| view.partition.name == name));
    let rows: Vec<_> = rows.collect();
    let missing = name.filter(|_| rows.is_empty()).map(|name| format!("Partition {name} not found\n"));
    let kind = Kind { key: "partitions", lines: PARTITION, tables: &[partition_fields::FIELDS] };
    kind.print(session, &rows, "No partitions in the system\n", missing)
}

fn reservations(session: &mut Session, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let views = session.client.list(ListReservations).map_err(failed("slurm_load_reservations error"))?;
    let rows: Vec<_> = views.iter().filter(|view| name.is_none_or(|name| view.reservation.name == name)).collect();
    let missing = name.filter(|_| rows.is_empty()).map(|name| format!("Reservation {name} not found\n"));
    let kind = Kind { key: "reservations", lines: RESERVATION, tables: &[reservation_fields::FIELDS] };
    kind.print(session, &rows, reservation_fields::NONE_EXIST, missing)
}

fn licenses(session: &mut Session, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let views = session.client.list(ListLicenses).map_err(failed("slurm_load_licenses error"))?;
    let rows = views.iter().filter(|view| name.is_none_or(|name| view.name == name));
    if let Some(notation) = session.notation {
        notation.print_list("licenses", rows.map(|view| json::object(LICENSE_FIELDS, view)))?;
        return Ok(ExitCode::SUCCESS);
    }
    if views.is_empty() {
        return print_lines(["No licenses configured in Slurm."]);
    }
    let separator = if session.form.one_line { " " } else { "\n    " };
    print_lines(rows.map(|view| {
        let pairs: Vec<_> =
            LICENSE_FIELDS.iter().map(|field| format!("{}={}", field.name, field.value(view))).collect();
        let remote = view.remote.as_ref().map(|it| {
            let (consumed, deficit, updated) = (it.last_consumed, it.last_deficit, moment::iso(it.updated));
            format!("LastConsumed={consumed} LastDeficit={deficit} LastUpdate={updated}")
        });
        Vec::from_iter([pairs[0].clone(), pairs[1..].join(" ")].into_iter().chain(remote)).join(separator)
    }))
}

/// How one kind of record is printed.
struct Kind<'k, 't, R> {
    /// Of their list in JSON.
    key: &'static str,
    lines: &'static [&'static str],
    tables: &'k [&'t [Field<R>]],
}

impl<R> Kind<'_, '_, R> {
    /// `missing` says which of those that were named do not exist.
    fn print(&self, session: &Session, rows: &[&R], none: &str, missing: Option<String>) -> anyhow::Result<ExitCode> {
        if let Some(notation) = session.notation {
            let fields = || self.tables.iter().copied().flatten();
            notation.print_list(self.key, rows.iter().map(|row| json::object(fields(), *row)))?;
        } else {
            if session.verbose {
                table::print(&format!("last_update_time={}, records={}\n", moment::iso(host::now()), rows.len()))?;
            }
            let template = Template::new(self.lines, self.tables, session.form);
            table::print_rows(String::new(), rows, |text, row| template.write(text, row, &[]))?;
            table::print(missing.as_deref().unwrap_or(if rows.is_empty() { none } else { "" }))?;
        }
        Ok(if missing.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

fn aliases(session: &mut Session, host: Option<&str>) -> anyhow::Result<ExitCode> {
    let own = crate::commands::host::name();
    let host = host.or(own.split('.').next());
    let nodes = session.client.ask(ListNodes)?.nodes;
    let names =
        nodes.iter().filter(|node| Some(node.spec.hostname.as_str()) == host).map(|node| node.spec.name.as_str());
    print_lines([names.collect::<Vec<_>>().join(" ")])
}

fn sorted_hostlist(_: &mut Session, list: Option<&str>) -> anyhow::Result<ExitCode> {
    let mut hosts = read_hosts(list)?;
    hosts.sort_by(|a, b| hostlist::compare(a, b));
    print_lines([hostlist::fold(hosts)])
}

/// From the list, or from the file that an absolute path names, or from standard input for `-`.
fn read_hosts(list: Option<&str>) -> anyhow::Result<Vec<Name>> {
    let text = match list.context("host list is empty")? {
        "-" => std::io::read_to_string(std::io::stdin())?,
        path if path.starts_with('/') => {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?
        }
        list => list.into(),
    };
    Ok(hostlist::expand(&text)?)
}

fn hosts_or_own(list: Option<&str>) -> anyhow::Result<Vec<Name>> {
    let own = ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
    Ok(hostlist::expand(list.or(own.as_deref()).context("host list is empty")?)?)
}

pub fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<ExitCode> {
    table::print_rows(String::new(), lines, |text, line| text.extend([line.as_ref(), "\n"]))?;
    Ok(ExitCode::SUCCESS)
}
