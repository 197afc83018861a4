//! The options that need more than a line of the table.

use super::values::{Bad, Parsed, Value, choice, count, distinct, file_contents, name, path, put};
use super::{Distribution, Export, Options, Source};
use crate::model::text::{self, after_prefix, digits, excerpt, gres, items, size};
use crate::model::{Annotations, FailureKind, GPU, GresNeed, Memory, Name, Per, Sharing};

pub fn memory(options: &mut Options, form: fn(u64) -> Memory, text: &str) -> Parsed<()> {
    let megabytes = size::parse_mb(text)?;
    put(&mut options.job.spec.needs.memory, if megabytes == 0 { Memory::PerNode(0) } else { form(megabytes) })
}

pub fn cpus_per_task(options: &mut Options, text: &str) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    (needs.cpus_per_task, needs.cpus_per_gpu) = (Some(count(text)?), None);
    Ok(())
}

pub fn cpus_per_gpu(options: &mut Options, value: &Value) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    (needs.cpus_per_task, needs.cpus_per_gpu) = (None, Some(count(value)?));
    Ok(())
}

fn bad_gres(fix: impl Into<String>) -> Bad {
    Bad::Worded(FailureKind::BadGres.to_string(), fix.into())
}

fn replace_gres(options: &mut Options, new: Vec<GresNeed>, is_replaced: impl Fn(&GresNeed) -> bool) -> Parsed<()> {
    let needs = &mut options.job.spec.needs.gres;
    needs.retain(|old| !is_replaced(old) && !new.iter().any(|new| (&new.name, new.per) == (&old.name, old.per)));
    needs.extend(new);
    Ok(())
}

pub fn generic_resources(options: &mut Options, value: &Value) -> Parsed<()> {
    if value.is_empty() && matches!(value.source, Source::Line(..)) {
        return Err(bad_gres("--gres has no value; write it as in --gres=gpu:1, or remove it"));
    }
    let needs = gres::parse(value, Per::Node).map_err(bad_gres)?;
    options.step.no_gres = needs.is_empty() && !value.is_empty();
    let keeps_gpus = options.announced.iter().any(|(name, _)| *name == "SLURM_GPUS_PER_NODE");
    replace_gres(options, needs, |old| old.per == Per::Node && !(keeps_gpus && old.name == GPU))
}

pub fn gpus(options: &mut Options, per: Per, text: &str) -> Parsed<()> {
    if text.is_empty() {
        return Err(bad_gres("give a number of GPUs"));
    }
    let needs = gres::parse_gpus(text, per).map_err(bad_gres)?;
    options.step.no_gres = needs.is_empty();
    replace_gres(options, needs, |old| old.per == per && old.name == GPU)
}

/// `cpu=2,gres/gpu=1`.
pub fn tres_per_task(options: &mut Options, value: &Value) -> Parsed<()> {
    let mut generic = Vec::new();
    for item in items(value) {
        match after_prefix(item, "cpu=").or_else(|| after_prefix(item, "cpu:")) {
            Some(cpus) => cpus_per_task(options, cpus)?,
            None if after_prefix(item, "gres").is_some() => generic.push(item),
            None => return Err(Bad::Value(format!("`{}` is not cpu=N or gres/NAME=N", excerpt(item)))),
        }
    }
    replace_gres(options, gres::parse(&generic.join(","), Per::Task)?, |_| false)
}

/// `gres/gpu:closest`, joined to others by `+`.
pub fn tres_bind(options: &mut Options, value: &Value) -> Parsed<()> {
    let binding = value.split('+').find_map(|part| part.trim_start_matches("gres/").strip_prefix("gpu:"));
    gpu_bind(options, binding.ok_or(Bad::Value("only GPUs can be bound: write gres/gpu:TYPE".into()))?, value.source)
}

/// Only the kind is checked here; `srun` reads the rest.
pub fn gpu_bind(options: &mut Options, text: &str, source: &Source) -> Parsed<()> {
    let kind = items(text).find(|word| !["v", "verbose", "q", "quiet"].contains(word)).unwrap_or_default();
    let kind = kind.split(':').next().unwrap_or(kind);
    choice(kind, &["", "none", "closest", "single", "per_task", "map_gpu", "mask_gpu"].map(|kind| (kind, ())))?;
    if !matches!(source, Source::Variable(_)) {
        annotations(options).gpu_bind = name(text);
    }
    put(&mut options.launch.gpu_bind, text.to_owned())
}

pub fn annotations(options: &mut Options) -> &mut Annotations {
    options.job.spec.annotations.get_or_insert_default()
}

/// With a capital for each word, as it is shown.
pub fn profile(options: &mut Options, value: &Value) -> Parsed<()> {
    let known = ["All", "None", "Energy", "Lustre", "Network", "Task"];
    let named = known.into_iter().filter(|known| items(value).any(|word| word.eq_ignore_ascii_case(known)));
    put(&mut annotations(options).profile, name(&Vec::from_iter(named).join(",")))
}

/// The repeats are kept for `--distribution=arbitrary`.
pub fn required_nodes(options: &mut Options, names: Vec<Name>) -> Parsed<()> {
    options.job.spec.needs.required_nodes = distinct(names.clone());
    put(&mut options.launch.hosts, names)
}

/// `COUNT[@TIME]`.
pub fn switches(options: &mut Options, value: &Value) -> Parsed<()> {
    let (most, wait) = value.split_once('@').unwrap_or((value, "0"));
    put(&mut annotations(options).switches, (count(most)?, text::duration::parse_seconds(wait)?))
}

/// `SOCKETS[:CORES[:THREADS]]`, each a number or `*`.
pub fn topology(options: &mut Options, value: &Value) -> Parsed<()> {
    let needs = &mut options.job.spec.needs;
    let places = [&mut needs.min_sockets, &mut needs.min_cores_per_socket, &mut needs.threads_per_core];
    for (place, part) in places.into_iter().zip(value.splitn(3, ':')) {
        *place = if matches!(part, "*" | "") { None } else { Some(count(part.split('-').next().unwrap_or(part))?) };
    }
    Ok(())
}

pub fn hint(options: &mut Options, value: &Value) -> Parsed<()> {
    let hints =
        [("nomultithread", Some(1)), ("compute_bound", Some(1)), ("memory_bound", Some(1)), ("multithread", None)];
    items(value).try_for_each(|word| put(&mut options.job.spec.needs.threads_per_core, choice(word, &hints)?))
}

pub fn exclusive(options: &mut Options, value: &Value) -> Parsed<()> {
    use Sharing::*;
    let ways = [("", Exclusive), ("exclusive", Exclusive), ("user", ExclusiveUser), ("oversubscribe", Oversubscribe)];
    let by_label = value.eq_ignore_ascii_case("mcs");
    if by_label || options.job.spec.needs.mcs.is_some() {
        options.job.spec.needs.mcs.get_or_insert_default().exclusive = by_label;
    }
    // Without MCS labels or a topology, Slurm gives whole nodes for these too. A variable says yes with a 1.
    let whole = [("mcs", Exclusive), ("topo", Exclusive), ("1", Exclusive)];
    put(&mut options.job.spec.needs.sharing, choice(value, &ways).or_else(|bad| choice(value, &whole).or(Err(bad)))?)
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`, of which the first part and the packing count.
pub fn distribution(options: &mut Options, value: &Value) -> Parsed<()> {
    if value.starts_with(',') || value.contains(",,") {
        return Err(Bad::Value("nothing stands before a comma; write it as in block,pack".into()));
    }
    for item in items(value) {
        let mut levels = item.split(':');
        let across_nodes = levels.next().unwrap_or(item).to_ascii_lowercase();
        levels.try_for_each(|level| choice(level, &[("*", ()), ("block", ()), ("cyclic", ()), ("fcyclic", ())]))?;
        let inherited_size =
            || options.environment.get("", "SLURM_DIST_PLANESIZE").and_then(|size| digits(size.to_str()?));
        options.launch.distribution = match across_nodes.split_once('=').unwrap_or((&across_nodes, "")) {
            (packing @ ("pack" | "nopack"), "") => {
                options.step.pack = packing == "pack";
                continue;
            }
            ("*", "") => None,
            ("block", "") => Some(Distribution::Block),
            ("cyclic", "") => Some(Distribution::Cyclic),
            ("plane", "") => Some(Distribution::Plane(inherited_size().unwrap_or(1u32).max(1))),
            ("plane", size) => Some(Distribution::Plane(count(size)?)),
            ("arbitrary" | "hostfile", "") => Some(Distribution::Arbitrary),
            _ => return Err(Bad::Value(format!("`{}` is not block, cyclic, plane=N or arbitrary", excerpt(item)))),
        };
    }
    options.announce("SLURM_DISTRIBUTION", Vec::from_iter(items(value).map(without_stars)).join(","));
    Ok(())
}

/// A `*` is `block` across nodes, `cyclic` across sockets, and across cores what it is across sockets.
fn without_stars(layout: &str) -> String {
    let layout = layout.to_ascii_lowercase();
    let mut levels: Vec<&str> = Vec::new();
    for level in layout.split(':') {
        levels.push(match (level, &levels[..]) {
            ("*", []) => "block",
            ("*", [_]) => "cyclic",
            ("*", [.., sockets]) => sockets,
            _ => level,
        });
    }
    levels.join(":")
}

/// Each `-v` adds a level, and a variable may name one.
pub fn verbose(options: &mut Options, value: &Value) -> Parsed<()> {
    options.verbose = options.verbose.saturating_add(digits(value).unwrap_or(1));
    Ok(())
}

/// Each use adds to the events, and `NONE` clears them.
pub fn mail_events(options: &mut Options, value: &Value) -> Parsed<()> {
    let new = text::mail::parse(value)?;
    let events = &mut options.job.spec.mail.get_or_insert_default().events;
    events.retain(|event| !new.is_empty() && !new.contains(event));
    events.extend(new);
    events.sort();
    Ok(())
}

/// `NAME=value` entries that each end in a zero byte, from a file or a descriptor's number.
pub fn export_file(options: &mut Options, value: &Value) -> Parsed<()> {
    let file = digits::<u32>(value).map_or_else(|| path(value), |descriptor| format!("/dev/fd/{descriptor}").into());
    let contents = file_contents(&file)?;
    let chosen = contents.split(|&byte| byte == 0).filter(|entry| entry.contains(&b'=')).map(<[u8]>::to_vec).collect();
    put(&mut options.export, Export { limited: true, chosen, login: false })
}
