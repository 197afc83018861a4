//! `scontrol`: shows and changes jobs, nodes, partitions and reservations.

mod assoc_mgr;
mod change;
mod config;
mod controllers;
mod daemons;
mod jobs;
mod nodes;
mod paragraphs;
mod processes;
mod reservations;
mod show;
mod template;
mod token;
mod update_job;
mod words;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::ArgAction;

use super::options::{self, failed};
use crate::commands::cli::{self, flag};
use crate::commands::flags::{self, no_effect};
use crate::commands::table::{self, Notation, json};
use crate::commands::{help, terminal};
use crate::model::Hold;
use crate::model::edits::JobAction;
use crate::protocol::client::Client;
use crate::protocol::requests::{Reconfigure, Shutdown};
pub use change::change_nodes;
use jobs::act_on_words;
pub use show::LICENSE_FIELDS;
use template::Form;
pub use update_job::job_edit;
use words::{Vocabulary, complaint, first_name};

struct Session {
    client: Client,
    form: Form,
    /// `None` is text.
    notation: Option<Notation>,
    /// Also what is in hidden partitions.
    all: bool,
    future: bool,
    quiet: bool,
    verbose: bool,
}

/// What follows the verb in the help, and what the verb does with the words after it.
type Verb = (&'static str, fn(&mut Session, &[String]) -> anyhow::Result<ExitCode>);

#[rustfmt::skip]
const VERBS: &Vocabulary<Verb> = &[
    ("show", ("<ENTITY> [<ID>]: job, step, node, partition, reservation, licenses, assoc_mgr, config, slurmd, daemons, hostnames, hostlist", show::run)),
    ("update", ("JobId=|StepId=|NodeName=|PartitionName=|ReservationName=NAME KEY=VALUE...", change::update)),
    ("create", ("NodeName=|PartitionName=|ReservationName=NAME KEY=VALUE...", change::create)),
    ("delete", ("NodeName=|PartitionName=|ReservationName=NAME", change::delete)),
    ("hold", ("JOBS: keep them from starting", |it, words| act_on_words(it, words, JobAction::Hold { releasable: false }))),
    ("uhold", ("JOBS: hold them so that their owner may release them", |it, words| act_on_words(it, words, JobAction::Hold { releasable: true }))),
    ("release", ("JOBS", |it, words| act_on_words(it, words, JobAction::Release))),
    ("requeue", ("[Incomplete] JOBS: end them and queue them again", |it, words| jobs::requeue(it, words, None))),
    ("requeuehold", ("[Incomplete] [State=SpecialExit] JOBS", |it, words| jobs::requeue(it, words, Some(Hold::Requeued)))),
    ("suspend", ("JOBS", |it, words| act_on_words(it, words, JobAction::Suspend))),
    ("resume", ("JOBS", |it, words| act_on_words(it, words, JobAction::Resume))),
    ("top", ("JOBS: put them ahead of their owner's other jobs", |it, words| act_on_words(it, words, JobAction::Top))),
    ("notify", ("JOB MESSAGE: write to the job's log", jobs::notify)),
    ("wait_job", ("JOB: wait until a job that has its nodes can run on them", jobs::wait_until_ready)),
    ("write", ("batch_script JOB [FILE|-], or config [FILE]: the settings in force, in FILE.DATE", write)),
    ("completing", ("- list the jobs that are being cleared from their nodes", jobs::completing)),
    ("listpids", ("[JOB[.STEP]] [NODE]: list the processes of jobs on this node", processes::list)),
    ("listjobs", ("[NODE]: list the jobs that have processes on this node", processes::list_jobs)),
    ("liststeps", ("[NODE]: list their steps", processes::list_steps)),
    ("pidinfo", ("PID: say which job a process of this node belongs to, and when that ends", processes::explain)),
    ("token", ("[lifespan=SECONDS|infinite] [username=USER]: print a token for slurmrestd", token::print)),
    ("reboot reboot_nodes", ("[ASAP] [nextstate=RESUME|DOWN] [reason=TEXT] NODES|ALL: run RebootProgram on each once it is idle", nodes::reboot)),
    ("cancel_reboot", ("NODES", nodes::cancel_reboot)),
    ("power", ("up|down [asap|force] NODES|ALL [reason=TEXT]", nodes::power)),
    ("setdebug", ("LEVEL [nodes=NODES]: how much the controller or those agents log, until the next reconfigure", nodes::set_log_level)),
    ("ping", ("- say whether each controller answers, and which leads", controllers::ping)),
    ("takeover", ("[INDEX|NAME]: hand the lead to another replicated controller, by default the second", controllers::take_over)),
    ("reconfigure", ("- read the configuration again", reconfigure)),
    ("shutdown", ("- stop the controllers; jobs run on", |it, _| Ok(it.client.ask(Shutdown).map(|()| ExitCode::SUCCESS)?))),
    ("version", ("- print the release of Slurm that the commands follow", |_, _| print(&format!("slurm {}\n", cli::SLURM_VERSION)))),
    ("help", ("- print this help", |_, _| print(&help::page(&mut describe())))),
];

/// Words that do, for the lines of input after them, what the options of these names do.
const MODES: &Vocabulary<fn(&mut Session)> = &[
    ("all", |it| it.all = true),
    ("hide", |it| it.all = false),
    ("details", |it| it.form.details = true),
    ("oneliner", |it| it.form.one_line = true),
    ("quiet", |it| (it.quiet, it.verbose) = (true, false)),
    ("verbose", |it| (it.quiet, it.verbose) = (false, true)),
];

const ABOUT_WORDS: &str = "\
A word may be in any case, and cut to any unique prefix. On standard input, !! repeats a line, and all, hide,
details, oneliner, quiet and verbose act as their options do.";

pub fn describe() -> clap::Command {
    let verbs: String = VERBS.iter().map(|(names, (help, _))| format!("\n  {} {help}", first_name(names))).collect();
    cli::command("scontrol", "Show and change jobs, nodes, partitions and reservations")
        .mut_arg("help", |help| help.short('h'))
        .after_help(format!("Valid <COMMAND> values are:{verbs}\n\n{ABOUT_WORDS}"))
        .args([
            flags::words("COMMAND", "Without one, each line of input is one"),
            flag("all", 'a', "Also hidden partitions and their jobs").overrides_with("hide"),
            flag("details", 'd', "Also what each job holds on each node").action(ArgAction::Count),
            flag("future", 'F', "Also nodes in the state FUTURE"),
            flag("hide", None, "No hidden partitions"),
            flag("oneliner", 'o', "A line for each record"),
            flag("quiet", 'Q', "Do not name the jobs that a command fails on"),
            flags::clusters(),
            flags::verbose("Say when the nodes and partitions were read"),
            no_effect("federation", None),
            no_effect("local", None),
            no_effect("sibling", None),
        ])
        .args(json::options())
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let matches = cli::parse(describe(), arguments)?;
    let mut session = Session {
        client: Client::default(),
        form: Form { details: matches.get_count("details") > 0, one_line: matches.get_flag("oneliner") },
        notation: Notation::chosen(&matches),
        verbose: flags::is_verbose(&matches),
        all: options::shows_hidden(&matches, "SCONTROL_ALL"),
        future: options::is_set(&matches, "future", "SCONTROL_FUTURE"),
        quiet: matches.get_flag("quiet"),
    };
    flags::named_cluster(&mut session.client, &matches)?;
    match matches.get_many::<String>("words") {
        Some(words) => obey(&mut session, &words.cloned().collect::<Vec<_>>()),
        None => {
            let quits = |word: &str| ["exit", "quit"].iter().any(|known| known.eq_ignore_ascii_case(word));
            terminal::converse("scontrol", quits, |words| obey(&mut session, words))
        }
    }
}

fn obey(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    let Some((verb, rest)) = words.split_first() else { return Ok(ExitCode::SUCCESS) };
    let may_be_verb = VERBS.iter().any(|(names, _)| words::starts_any(verb, names));
    if !may_be_verb
        && rest.is_empty()
        && let Ok((_, set_mode)) = words::find(MODES, verb)
    {
        set_mode(session);
        return Ok(ExitCode::SUCCESS);
    }
    let (_, (_, run)) = words::find(VERBS, verb).map_err(|hint| complaint(format!("invalid keyword: {verb}"), hint))?;
    run(session, rest)
}

fn write(session: &mut Session, words: &[String]) -> anyhow::Result<ExitCode> {
    match words {
        [what, path @ ..] if words::starts_any(what, "config") && path.len() < 2 => {
            config::write(session, path.first())
        }
        [what, id, path @ ..] if words::starts_any(what, "batch_script") && path.len() < 2 => {
            jobs::write_script(session, id, path.first())
        }
        _ => Err(complaint("invalid write argument", "use `write batch_script JOB [FILE]` or `write config [FILE]`")),
    }
}

fn reconfigure(session: &mut Session, _: &[String]) -> anyhow::Result<ExitCode> {
    let warnings = session.client.list(Reconfigure).map_err(failed("slurm_reconfigure error"))?;
    warnings.iter().for_each(|warning| cli::hint("scontrol", warning));
    Ok(ExitCode::SUCCESS)
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    table::print(text)?;
    Ok(ExitCode::SUCCESS)
}

/// The words that work, under what they follow.
pub fn vocabulary() -> Vec<(&'static str, Vec<&'static str>)> {
    fn names<T>(vocabulary: &Vocabulary<T>) -> Vec<&'static str> {
        vocabulary.iter().map(|(names, _)| first_name(names)).collect()
    }
    vec![
        ("scontrol", names(VERBS)),
        ("scontrol show", names(show::ENTITIES)),
        ("scontrol update JobId=", names(update_job::KEYS)),
        ("scontrol update NodeName=", names(change::NODE_KEYS)),
        ("scontrol update NodeName= State=", names(change::NODE_STATES)),
        ("scontrol create reservation", names(reservations::KEYS)),
        (
            "scontrol create reservation Flags=",
            super::reservation_fields::FLAGS.iter().map(|(_, name)| *name).chain(["PART_NODES"]).collect(),
        ),
    ]
}
