//! Every parser of text. The first byte picks a family, and the rest is its input.

#![no_main]

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rota::commands::accounts::{sacctmgr, sreport};
use rota::commands::inspect::{job_row::JobRow, sacct, scontrol};
use rota::commands::rest::{account_edits, body, description, jobs};
use rota::commands::run::srun;
use rota::commands::submit::options::{self, Options, Source, Tool};
use rota::commands::submit::{grid, sbatch, script::Script};
use rota::commands::table::{Layout, Order, Report, Style};
use rota::model::accounts::{Action, Entity};
use rota::model::text::*;
use rota::model::{Dialect, Per, Timestamp};
use rota::{config, node, protocol, simulator};

const NOW: Timestamp = Timestamp(1_700_000_000);

/// In the order of the letters that pick them.
const FAMILIES: [fn(&str); 13] = [
    values,
    configuration,
    scripts,
    srun_options,
    sacctmgr_words,
    |text| drop(sacctmgr::load::changes(text)),
    scontrol_words,
    formats,
    sreport_words,
    srun_settings,
    pmi,
    |text| drop(simulator::swf::read(text.as_bytes())),
    rest_body,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [letter, rest @ ..] = input {
        FAMILIES[usize::from(letter.wrapping_sub(b'a')) % FAMILIES.len()](&String::from_utf8_lossy(rest));
    }
});

fn words<T: for<'a> From<&'a str>>(text: &str) -> Vec<T> {
    text.split(' ').map(T::from).collect()
}

fn values(text: &str) {
    if let Some(names) = hostlist::expand(text).ok().filter(|names| (1..200).contains(&names.len())) {
        assert_eq!(hostlist::expand(&hostlist::fold(&names)).as_ref(), Ok(&names));
    }
    let _ = (duration::parse_limit(text), duration::parse_seconds(text).map(duration::long));
    let _ = (moment::parse(text, NOW).map(moment::iso), moment::parse_past(text, NOW).map(moment::iso));
    let _ = (size::parse_mb(text).map(size::format_mb), signal::parse(text), signal::parse_warning(text));
    let _ = (constraint::parse(text), dependency::parse(text).map(|each| dependency::format(&each)));
    let _ = (gres::parse(text, Per::Node), gres::parse_gpus(text, Per::Job), licenses::parse(text));
    let _ = (mail::parse(text), nodes::parse_count(text), array::parse(text), job_ref::parse_list(text));
}

/// `slurm.conf`, `gres.conf` and `cgroup.conf`, parted by zero bytes.
fn configuration(text: &str) {
    // It would read whatever file the input names.
    if text.replace(['\\', '\n', '\r'], "").to_ascii_lowercase().contains("include") {
        return;
    }
    let mut files = text.split('\0').map(|file| config::syntax::read_text(Path::new("conf"), file).unwrap_or_default());
    let [main, gres, cgroup] = [(); 3].map(|()| files.next().unwrap_or_default());
    let _ = config::build(None, &main, &gres, &cgroup, || Ok(cgroup.clone()));
}

/// Options such as `--nodefile` read the file that they name, so no path may leave the working directory.
fn has_path(text: &str) -> bool {
    text.lines().any(|line| !line.starts_with("#!") && line.contains('/') && !line.contains("gres/"))
}

fn scripts(text: &str) {
    let Some(script) = Script::new("script".into(), text.into()).ok().filter(|_| !has_path(text)) else { return };
    let _ = sbatch::interpret(&script, Vec::new(), Default::default()).map(|options| options.new_job());
    for dialect in [Dialect::Pbs, Dialect::GridEngine] {
        let _ = grid::reading::read_script(dialect, &script).map(|mut job| job.settle());
    }
}

fn srun_options(text: &str) {
    for tool in [Tool::Srun, Tool::Salloc].into_iter().filter(|_| !has_path(text)) {
        let Ok((typed, command)) = options::split(tool, &words::<OsString>(text), &Source::CommandLine) else { return };
        let gathered = Options::gather(tool, Vec::new(), typed, command, Default::default());
        let _ = gathered.map(|options| (options.new_job(), options.step_spec()));
    }
}

fn sacctmgr_words(text: &str) {
    let words = words(text);
    let _ = [Action::Add, Action::Modify, Action::Delete].map(|action| sacctmgr::grammar::change(action, &words));
    let _ = sacctmgr::grammar::listing(&words, false);
}

fn scontrol_words(text: &str) {
    let words = words(text);
    let settings = scontrol::words::Setting::parse_all(&words);
    settings.iter().for_each(|setting| drop(scontrol::update_job::read(setting)));
    let _ = (scontrol::reservations::read(&settings, &Default::default()), scontrol::jobs::parse_ids(text));
}

fn formats(text: &str) {
    let fields = JobRow::FIELDS;
    let _ = (Layout::from_letters(fields, text).header(), Layout::from_names(fields, text).header());
    let _ = (Order::parse(fields, text), sacct::units::Units::parse(text));
    let _ = Report::new(fields, text, Style::default()).map(|report| report.header());
}

fn sreport_words(text: &str) {
    let unit = sreport::request::Unit::parse("hours").unwrap();
    let _ = sreport::request::Request::parse(&words::<String>(text), unit, text.lines().nth(1), NOW);
}

fn srun_settings(text: &str) {
    let _ = (srun::bindings::of_cpus(text), srun::bindings::of_gpus(text), srun::multi_prog::parse(text.as_bytes()));
    let _ = srun::multi_prog::fill(text.as_bytes(), 1, 0);
}

fn pmi(text: &str) {
    let mut pmi = node::step::pmi::Pmi::new("1.0".into(), 1, "");
    let mut rank = UnixStream::from(pmi.connect(0).unwrap());
    rank.write_all(format!("{text}\n").as_bytes()).unwrap();
    let ready = protocol::channel::wait(&mut Vec::from_iter(pmi.poll_fds()), None).unwrap();
    pmi.serve(&ready);
}

/// As the body of each route that takes one.
fn rest_body(text: &str) {
    let Ok(value) = body::parse(text.as_bytes()) else { return };
    let each = |read: &dyn Fn(body::Fields)| body::Fields::of(value.clone(), "").into_iter().for_each(read);
    each(&|fields| {
        let described = description::submission(&mut [fields], Some("#!/bin/sh".into()), &mut Vec::new());
        drop(described.map(|described| described.request()));
    });
    each(&|mut fields| drop(description::edits(&mut fields, &mut Vec::new())));
    each(&|mut fields| drop(jobs::selection(&mut fields, &mut Vec::new())));
    for read in [account_edits::account, account_edits::user, account_edits::association, account_edits::qos] {
        each(&|mut fields| drop(read(&mut fields)));
    }
    for entity in [Entity::Account, Entity::User] {
        each(&|mut fields| drop(account_edits::addition(&mut fields, entity)));
    }
}
