//! The fields of `job_desc`: how each is read and written, and what it comes to in an update.

use std::sync::Arc;

use super::Description;
use super::values::Datum::{self, Integer, Real};
use super::values::{MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64};
use crate::model::text::{TextError, array, constraint, dependency, gres, hostlist, items, licenses};
use crate::model::{
    Annotations, Constraint, MailEvent, Memory, Name, Needs, NodeCount, Per, Sharing, TimeLimit, Timestamp,
};

type Written = Result<(), String>;

pub struct Field {
    /// With blanks between.
    names: &'static str,
    pub read: fn(&Description) -> Datum,
    pub write: Option<fn(&mut Description, &Datum) -> Written>,
}

const fn both(
    names: &'static str,
    read: fn(&Description) -> Datum,
    write: fn(&mut Description, &Datum) -> Written,
) -> Field {
    Field { names, read, write: Some(write) }
}

const fn fixed(names: &'static str, read: fn(&Description) -> Datum) -> Field {
    Field { names, read, write: None }
}

/// A field that is an optional name, a path, or a count of 16 bits.
macro_rules! plain {
    (name $names:literal $($path:ident).+) => {
        both($names, |d| Datum::name(d.job.spec.$($path).+.as_ref()), |d, v| put(&mut d.job.spec.$($path).+, v.to_name()))
    };
    (path $names:literal $field:ident) => {
        both($names, |d| Datum::text(d.job.spec.files.$field.as_ref()), |d, v| put(&mut Arc::make_mut(&mut d.job.spec.files).$field, v.to_bytes()))
    };
    (count $names:literal $field:ident) => {
        both($names, |d| Datum::count(needs(d).$field, NO_VAL16), |d, v| put(&mut d.job.spec.needs.$field, v.to_small_count()?))
    };
}

#[rustfmt::skip]
static FIELDS: &[Field] = &[
    plain!(name "account" account),
    plain!(name "admin_comment" admin_comment),
    plain!(name "comment" comment),
    plain!(name "qos" qos),
    plain!(name "reservation" reservation),
    plain!(name "wckey" wckey),
    plain!(path "std_in" stdin),
    plain!(path "std_out" stdout),
    plain!(path "std_err" stderr),
    plain!(count "cpus_per_task" cpus_per_task),
    plain!(count "ntasks_per_node" tasks_per_node),
    plain!(count "ntasks_per_socket" tasks_per_socket),
    plain!(count "ntasks_per_core" tasks_per_core),
    plain!(count "ntasks_per_gpu ntasks_per_tres" tasks_per_gpu),
    plain!(count "sockets_per_node" min_sockets),
    plain!(count "cores_per_socket" min_cores_per_socket),
    plain!(count "threads_per_core" threads_per_core),
    both("name", |d| Datum::name(Some(&d.job.spec.name)), |d, v| put(&mut d.job.spec.name, v.to_name().unwrap_or_default())),
    both("partition", |d| Datum::text(Some(d.job.spec.partitions.join(","))),
        |d, v| put(&mut d.job.spec.partitions, items(&text(v)).map(Name::from).collect())),
    both("work_dir", |d| Datum::text(Some(&d.job.spec.files.work_dir)),
        |d, v| put(&mut Arc::make_mut(&mut d.job.spec.files).work_dir, v.to_bytes().unwrap_or_default())),
    both("time_limit", |d| Datum::minutes(d.job.spec.time_limit), |d, v| put(&mut d.job.spec.time_limit, v.to_limit()?)),
    both("time_min", |d| Datum::minutes(d.job.spec.time_min.map(TimeLimit::of)),
        |d, v| put(&mut d.job.spec.time_min, v.to_limit()?.and_then(TimeLimit::seconds))),
    both("begin_time", |d| moment(d.job.begin), |d, v| put(&mut d.job.begin, to_moment(v)?)),
    both("deadline", |d| moment(d.job.spec.deadline), |d, v| put(&mut d.job.spec.deadline, to_moment(v)?)),
    both("min_nodes", |d| Datum::count(needs(d).nodes.map(|it| it.min), NO_VAL), set_min_nodes),
    both("max_nodes", |d| Datum::count(needs(d).nodes.map(|it| it.max), NO_VAL), set_max_nodes),
    both("num_tasks", |d| Datum::count(needs(d).tasks, NO_VAL), |d, v| put(&mut d.job.spec.needs.tasks, v.to_count()?)),
    both("min_cpus", min_cpus, set_min_cpus),
    fixed("het_job_offset", |d| Datum::count(d.offset, NO_VAL)),
    fixed("max_cpus", |_| Integer(NO_VAL)),
    both("pn_min_cpus", |d| Datum::count(needs(d).min_cpus_per_node.or(needs(d).cpus_per_task), NO_VAL16),
        |d, v| put(&mut d.job.spec.needs.min_cpus_per_node, v.to_small_count()?)),
    both("pn_min_tmp_disk", |d| Datum::count(needs(d).min_tmp_mb.map(|mb| mb as i64), NO_VAL),
        |d, v| put(&mut d.job.spec.needs.min_tmp_mb, v.to_number()?)),
    both("min_mem_per_node", |d| Datum::megabytes(memory(d, Memory::PerNode)), |d, v| set_memory(d, Memory::PerNode, v.to_number()?)),
    both("min_mem_per_cpu", |d| Datum::megabytes(memory(d, Memory::PerCpu)), |d, v| set_memory(d, Memory::PerCpu, v.to_number()?)),
    both("pn_min_memory", any_memory, set_any_memory),
    both("mem_per_tres", |d| per_gpu(memory(d, Memory::PerGpu)), |d, v| set_memory(d, Memory::PerGpu, to_per_gpu(v)?)),
    both("cpus_per_tres", |d| per_gpu(needs(d).cpus_per_gpu.map(u64::from)),
        |d, v| put(&mut d.job.spec.needs.cpus_per_gpu, to_per_gpu(v)?.map(|count| count as u32))),
    both("gres tres_per_node", |d| generic(d, Per::Node), |d, v| set_generic(d, Per::Node, v)),
    both("tres_per_job", |d| generic(d, Per::Job), |d, v| set_generic(d, Per::Job, v)),
    both("tres_per_socket", |d| generic(d, Per::Socket), |d, v| set_generic(d, Per::Socket, v)),
    both("tres_per_task", |d| generic(d, Per::Task), |d, v| set_generic(d, Per::Task, v)),
    both("features", |d| Datum::name(needs(d).constraint.as_ref().map(|it| &it.text)),
        |d, v| put(&mut d.job.spec.needs.constraint, to_constraint(v)?)),
    both("prefer", |d| Datum::name(needs(d).preference.as_ref().map(|it| &it.text)),
        |d, v| put(&mut d.job.spec.needs.preference, to_constraint(v)?)),
    both("batch_features", |d| Datum::name(d.job.spec.batch_features.as_ref().map(|it| &it.text)),
        |d, v| put(&mut d.job.spec.batch_features, to_constraint(v)?)),
    both("licenses", |d| Datum::text(Some(licenses::format(&needs(d).licenses))),
        |d, v| put(&mut d.job.spec.needs.licenses, licenses::parse(&text(v))?)),
    both("req_nodes", |d| Datum::text(Some(hostlist::fold(&needs(d).required_nodes))),
        |d, v| put(&mut d.job.spec.needs.required_nodes, hostlist::expand(&text(v))?)),
    both("exc_nodes", |d| Datum::text(Some(hostlist::fold(&needs(d).excluded_nodes))),
        |d, v| put(&mut d.job.spec.needs.excluded_nodes, hostlist::expand(&text(v))?)),
    both("contiguous", |d| Integer(if needs(d).contiguous { 1 } else { NO_VAL16 }),
        |d, v| put(&mut d.job.spec.needs.contiguous, v.to_flag()? == Some(true))),
    both("shared oversubscribe", sharing, set_sharing),
    both("requeue", |d| Datum::count(d.job.spec.requeue, NO_VAL16), |d, v| put(&mut d.job.spec.requeue, v.to_flag()?)),
    both("kill_on_node_fail", |d| Integer(if d.job.spec.no_kill { 0 } else { NO_VAL16 }),
        |d, v| put(&mut d.job.spec.no_kill, v.to_flag()? == Some(false))),
    both("immediate", |d| Integer(d.job.immediate.into()), |d, v| put(&mut d.job.immediate, v.to_flag()? == Some(true))),
    both("priority", |d| Datum::count(d.job.priority.or(d.job.hold.then_some(0)), NO_VAL), set_priority),
    both("nice", |d| Integer(if d.job.spec.nice == 0 { NO_VAL } else { NICE_OFFSET + i64::from(d.job.spec.nice) }),
        |d, v| put(&mut d.job.spec.nice, v.to_number::<u32>()?.map_or(0, |nice| (i64::from(nice) - NICE_OFFSET) as i32))),
    both("site_factor", |d| Integer(if d.job.spec.site_factor == 0 { NO_VAL } else { d.job.spec.site_factor.into() }),
        |d, v| put(&mut d.job.spec.site_factor, v.to_number()?.unwrap_or(0))),
    both("dependency", |d| Datum::text(Some(dependency::format(&d.job.dependency).replace("(unfulfilled)", ""))),
        |d, v| put(&mut d.job.dependency, dependency::parse(&text(v))?)),
    both("array_inx", tasks, |d, v| put(&mut d.job.array, v.to_name().map(|text| array::parse(&text)).transpose()?)),
    both("mail_user", |d| Datum::name(d.job.spec.mail.as_ref().and_then(|mail| mail.recipient.as_ref())),
        |d, v| put(&mut d.job.spec.mail.get_or_insert_default().recipient, v.to_name())),
    both("mail_type", mail_bits, set_mail_bits),
    both("extra", |d| Datum::name(annotations(d).and_then(|it| it.extra.as_ref())),
        |d, v| put(&mut d.job.spec.annotations.get_or_insert_default().extra, v.to_name())),
    both("network", |d| Datum::name(annotations(d).and_then(|it| it.network.as_ref())),
        |d, v| put(&mut d.job.spec.annotations.get_or_insert_default().network, v.to_name())),
    both("req_switch", |d| Datum::count(annotations(d).and_then(|it| Some(it.switches?.0)), NO_VAL), set_switches),
    both("wait4switch", |d| Datum::count(annotations(d).and_then(|it| Some(it.switches?.1)), NO_VAL), set_switch_wait),
    both("script", |d| Datum::text(d.batch.as_ref().map(|(script, _)| script)), set_script),
    fixed("argc", |d| Integer(arguments(d).len() as i64)),
    fixed("alloc_node", |d| Datum::name(Some(&d.job.spec.origin.host))),
    fixed("submit_line", |d| Datum::text(Some(&d.job.spec.origin.line))),
    fixed("container", |d| Datum::text(d.batch.as_ref().and_then(|(_, it)| Some(&it.container.as_ref()?.image)))),
    fixed("cron_job", |d| Integer(d.job.spec.cron().is_some().into())),
    fixed("user_id", |d| Integer(d.user.uid.into())),
    fixed("group_id", |d| Integer(d.user.gid.into())),
    fixed("user_name", |d| Datum::name(Some(&d.user.name))),
    fixed("default_account", |d| Datum::name(d.default_account.as_ref())),
    fixed("default_qos", |d| Datum::name(d.default_qos.as_ref())),
    // What no job here can ask for.
    fixed("burst_buffer clusters acctg_freq", |_| Datum::Nil),
    fixed("reboot core_spec", |_| Integer(NO_VAL16)),
];

pub fn find(name: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|field| field.names.split(' ').any(|own| own == name))
}

/// Each with whether it can be written.
pub fn field_names() -> impl Iterator<Item = (&'static str, bool)> {
    let rows = FIELDS.iter().flat_map(|field| field.names.split(' ').map(|name| (name, field.write.is_some())));
    rows.chain([("environment", true), ("argv", false)])
}

/// The program and its arguments.
pub fn arguments(description: &Description) -> Vec<&[u8]> {
    let own = description.batch.iter().flat_map(|(_, context)| &context.arguments).map(|word| &word[..]);
    [&description.job.spec.origin.command[..]].into_iter().filter(|word| !word.is_empty()).chain(own).collect()
}

fn put<T>(place: &mut T, value: T) -> Written {
    *place = value;
    Ok(())
}

fn needs(description: &Description) -> &Needs {
    &description.job.spec.needs
}

fn annotations(description: &Description) -> Option<&Annotations> {
    description.job.spec.annotations.as_deref()
}

fn text(value: &Datum) -> Name {
    value.to_name().unwrap_or_default()
}

fn moment(at: Option<Timestamp>) -> Datum {
    Integer(at.map_or(0, |at| at.0))
}

fn to_moment(value: &Datum) -> Result<Option<Timestamp>, String> {
    Ok(value.to_number()?.filter(|&seconds| seconds > 0).map(Timestamp))
}

fn to_constraint(value: &Datum) -> Result<Option<Box<Constraint>>, TextError> {
    value.to_name().map(|text| constraint::parse(&text).map(Box::new)).transpose()
}

fn set_min_nodes(description: &mut Description, value: &Datum) -> Written {
    let nodes = &mut description.job.spec.needs.nodes;
    put(nodes, value.to_count()?.map(|min| NodeCount { min, max: nodes.map_or(min, |old| old.max.max(min)) }))
}

fn set_max_nodes(description: &mut Description, value: &Datum) -> Written {
    let nodes = &mut description.job.spec.needs.nodes;
    let min = nodes.map(|old| old.min);
    put(nodes, value.to_count()?.or(min).map(|max| NodeCount { min: min.unwrap_or(1), max }))
}

fn min_cpus(description: &Description) -> Datum {
    let needs = needs(description);
    let is_unchanged = description.is_update && needs.tasks.or(needs.cpus_per_task).is_none();
    Integer(if is_unchanged { NO_VAL } else { least_cpus(needs) })
}

fn least_cpus(needs: &Needs) -> i64 {
    let nodes = needs.nodes.map_or(1, |nodes| i64::from(nodes.min));
    let tasks = needs.tasks.map_or(nodes * i64::from(needs.tasks_per_node.unwrap_or(1)), i64::from);
    tasks.saturating_mul(needs.cpus_per_task.unwrap_or(1).into())
}

/// More CPUs come as more tasks, or as wider ones where their number is given.
fn set_min_cpus(description: &mut Description, value: &Datum) -> Written {
    let needs = &mut description.job.spec.needs;
    match (value.to_count()?.filter(|&cpus| i64::from(cpus) > least_cpus(needs)), needs.tasks) {
        (Some(cpus), Some(tasks)) => put(&mut needs.cpus_per_task, Some(cpus.div_ceil(tasks.max(1)))),
        (Some(cpus), None) => put(&mut needs.tasks, Some(cpus.div_ceil(needs.cpus_per_task.unwrap_or(1).max(1)))),
        (None, _) => Ok(()),
    }
}

fn memory(description: &Description, form: fn(u64) -> Memory) -> Option<u64> {
    let asked @ (Memory::PerNode(mb) | Memory::PerCpu(mb) | Memory::PerGpu(mb)) = needs(description).memory?;
    (form(mb) == asked).then_some(mb)
}

/// No amount clears only memory of the same form.
fn set_memory(description: &mut Description, form: fn(u64) -> Memory, mb: Option<u64>) -> Written {
    let kept = needs(description).memory.filter(|_| memory(description, form).is_none());
    put(&mut description.job.spec.needs.memory, mb.map(form).or(kept))
}

fn any_memory(description: &Description) -> Datum {
    match needs(description).memory {
        Some(Memory::PerNode(mb)) => Integer(mb as i64),
        Some(Memory::PerCpu(mb)) => Real(MEM_PER_CPU + mb as f64),
        _ => Real(NO_VAL64),
    }
}

fn set_any_memory(description: &mut Description, value: &Datum) -> Written {
    // The sum with the marker has lost the amount's last digits, so a value that was only read back must not count.
    if *value == any_memory(description) {
        return Ok(());
    }
    let memory = |mb: f64| {
        if mb >= MEM_PER_CPU { Memory::PerCpu((mb - MEM_PER_CPU) as u64) } else { Memory::PerNode(mb as u64) }
    };
    put(&mut description.job.spec.needs.memory, value.to_real()?.filter(|&mb| mb != NO_VAL64).map(memory))
}

fn per_gpu(amount: Option<u64>) -> Datum {
    Datum::text(amount.map(|amount| format!("gres/gpu:{amount}")))
}

fn to_per_gpu(value: &Datum) -> Result<Option<u64>, TextError> {
    Ok(gres::parse(&text(value), Per::Job)?.first().map(|need| need.count))
}

/// A script may look for `gpu` without a count, which a job's record no longer tells from `gpu:1`.
fn generic(description: &Description, per: Per) -> Datum {
    let texts = description.batch.iter().map(|(script, _)| script).chain([&description.job.spec.origin.line]);
    let was_bare = |item: &str| {
        texts.clone().map(|text| String::from_utf8_lossy(text)).any(|text| {
            let lists = text
                .split("--gres")
                .skip(1)
                .filter_map(|rest| rest.trim_start_matches(['=', ' ']).split_whitespace().next());
            lists
                .flat_map(|list| list.trim_matches(['"', '\'']).split(','))
                .any(|typed| item.strip_prefix("gres/") == Some(typed))
        })
    };
    let all = gres::format(&needs(description).gres, per).unwrap_or_default();
    let items = all
        .split(',')
        .map(|item| item.strip_suffix(":1").filter(|bare| per == Per::Node && was_bare(bare)).unwrap_or(item));
    Datum::text(Some(items.collect::<Vec<_>>().join(",")))
}

fn set_generic(description: &mut Description, per: Per, value: &Datum) -> Written {
    let (wanted, all) = (gres::parse(&text(value), per)?, &mut description.job.spec.needs.gres);
    all.retain(|need| need.per != per);
    all.extend(wanted);
    Ok(())
}

const SHARING: [Sharing; 3] = [Sharing::Exclusive, Sharing::Oversubscribe, Sharing::ExclusiveUser];

fn sharing(description: &Description) -> Datum {
    Datum::count(SHARING.iter().position(|each| *each == needs(description).sharing).map(|code| code as i64), NO_VAL16)
}

fn set_sharing(description: &mut Description, value: &Datum) -> Written {
    let sharing = match value.to_number::<i64>()?.filter(|&code| code != NO_VAL16) {
        Some(code) => {
            *SHARING.get(code as usize).ok_or("it is 0 for whole nodes, 1 to oversubscribe or 2 for one user")?
        }
        None => Sharing::Default,
    };
    put(&mut description.job.spec.needs.sharing, sharing)
}

fn set_priority(description: &mut Description, value: &Datum) -> Written {
    description.job.hold = false;
    put(&mut description.job.priority, value.to_number()?)
}

fn tasks(description: &Description) -> Datum {
    let Some(array) = &description.job.array else { return Datum::Nil };
    let list = match array.tasks.ranges() {
        all @ [first, second, .., last]
            if all.windows(2).all(|pair| pair[1].0 - pair[0].0 == second.0 - first.0)
                && array.tasks.len() == all.len() as u64 =>
        {
            format!("{}-{}:{}", first.0, last.0, second.0 - first.0)
        }
        _ => array.tasks.to_string(),
    };
    Datum::text(Some(list + &array.throttle.map(|most| format!("%{most}")).unwrap_or_default()))
}

/// By their bits in `mail_type`.
const MAIL_EVENTS: [(u32, MailEvent); 10] = [
    (0, MailEvent::Begin),
    (1, MailEvent::End),
    (2, MailEvent::Fail),
    (3, MailEvent::Requeue),
    (4, MailEvent::TimeUsed(100)),
    (5, MailEvent::TimeUsed(90)),
    (6, MailEvent::TimeUsed(80)),
    (7, MailEvent::TimeUsed(50)),
    (9, MailEvent::ArrayTasks),
    (10, MailEvent::InvalidDependency),
];

fn mail_bits(description: &Description) -> Datum {
    let events = description.job.spec.mail.as_ref().map_or(&[][..], |mail| &mail.events);
    Integer(MAIL_EVENTS.iter().filter(|(_, event)| events.contains(event)).map(|(bit, _)| 1 << bit).sum())
}

fn set_mail_bits(description: &mut Description, value: &Datum) -> Written {
    let bits = value.to_small_count()?.unwrap_or(0);
    let mut events: Vec<_> =
        MAIL_EVENTS.iter().filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, event)| *event).collect();
    events.sort();
    put(&mut description.job.spec.mail.get_or_insert_default().events, events)
}

fn set_switches(description: &mut Description, value: &Datum) -> Written {
    let switches = &mut description.job.spec.annotations.get_or_insert_default().switches;
    put(switches, value.to_count()?.map(|most| (most, switches.map_or(0, |(_, wait)| wait))))
}

fn set_switch_wait(description: &mut Description, value: &Datum) -> Written {
    let (switches, wait) = (&mut description.job.spec.annotations.get_or_insert_default().switches, value.to_number()?);
    put(switches, switches.map(|(most, _)| (most, wait.unwrap_or(0))))
}

fn set_script(description: &mut Description, value: &Datum) -> Written {
    let (script, _) = description.batch.as_mut().ok_or("only a new batch job has a script")?;
    put(script, value.to_bytes().ok_or("a batch job needs its script")?)
}
