use std::sync::Arc;

use proptest::prelude::*;

use super::{dump, grammar, load, settings};
use crate::model::accounts::*;
use crate::model::{Caller, Failure, Timestamp};
use crate::scheduler::accounting::Accounting;

const DUMP: &str = "\
Cluster - 'test':Fairshare=1:MaxJobs=10:QOS='high,normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'arts':Description='arts: all #1':Organization='uni':Fairshare=2147483647:GrpTRESMins=cpu=4,mem=4G:GrpWall=6
Account - 'science':Description='science':Organization='uni':DefaultQOS='high':Fairshare=5:MaxTRESPerJob='gres/gpu:a100=1,mem=1537'
Parent - 'arts'
User - 'Ann':Partition='gpu':DefaultAccount='science':Coordinator='physics':Fairshare=1:QOS='-normal'
Parent - 'science'
User - 'Ann':DefaultAccount='science':Coordinator='physics':Fairshare=3:MaxWallDurationPerJob=90:Priority=4
Account - 'physics':Description='physics':Organization='science':Fairshare=1
";

/// Loads a file into a new cluster and dumps it again, without comments.
fn round_trip(text: &str) -> Result<String, Failure> {
    let config =
        crate::config::from_text("ClusterName=test\nAccountingStorageTRES=gres/gpu,gres/gpu:a100\nNodeName=n", "");
    let mut accounting = Accounting::restore(Arc::new(config.unwrap().config), Vec::new(), Timestamp(0));
    let changes = [load::changes("QOS - 'high'")?, load::changes(text)?].concat();
    accounting.edit(&Caller::default(), AccountsEdit { changes, ..AccountsEdit::default() }, &[], Timestamp(0))?;
    let dumped = dump::text("test", accounting.directory());
    Ok(dumped.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect())
}

#[test]
fn a_dump_loads_and_dumps_the_same() {
    assert_eq!(round_trip(DUMP).unwrap(), DUMP);
}

#[test]
fn a_file_as_people_write_it_loads_the_same() {
    let typed = DUMP
        .replace("'gres/gpu:a100=1,mem=1537'", "gres/gpu:a100=1,mem=1537M")
        .replace("MaxWallDurationPerJob=90", "maxwall=01:30:00")
        .replace("Fairshare=2147483647", "FairShare=parent")
        .replace("Parent - 'arts'", "\n  parent - \"Arts\"   # the faculty")
        .replace('\n', "\r\n");
    assert_eq!(round_trip(&format!("\u{feff}{typed}")).unwrap(), DUMP);
}

#[test]
fn a_bad_line_is_named() {
    let cases = [
        ("Acount - 'x'", "line 11: invalid kind of line"),
        ("Account - 'x", "line 11: a quote is left open"),
        ("Account - 'x':Fairshare=many", "line 11: Invalid value for Fairshare (many)"),
        ("Account - 'x':QOS='nope'", "line 11: there is no qos 'nope'"),
        ("Parent - 'nowhere'\nUser - 'u'", "line 12: there is no account 'nowhere'"),
    ];
    for (line, wanted) in cases {
        let message = round_trip(&format!("{DUMP}{line}")).unwrap_err().to_string();
        assert!(message.starts_with(wanted), "{message}");
    }
}

#[test]
fn set_and_where_come_in_either_order_and_any_case() {
    let parse = |line: &str| grammar::change(Action::Modify, &shlex::split(line).unwrap()).unwrap();
    let change = parse("user ann account=Lab set MaxJobs=3 qos+=high");
    assert_eq!(change, parse("USER SET maxj=3 QosLevel=+high Where Names=ann Acct=lab"));
    assert_eq!(change.settings[0], Setting::Limit(Limit::MaxJobs, vec![("".into(), Some(3))]));
}

#[test]
fn an_empty_list_of_ids_does_not_select_every_qos() {
    let parse = |line: &str| grammar::change(Action::Modify, &shlex::split(line).unwrap());
    assert_eq!(parse("qos where id=2,3 set priority=7").unwrap().selection.ids, [2, 3]);
    assert!(parse("qos where id= set priority=7").is_err());
}

#[test]
fn short_names_of_limits_mean_what_they_do_in_slurm() {
    let cases = [
        ("MaxTRES=cpu=1", Limit::MaxTres),
        ("MaxTRESMins=cpu=1", Limit::MaxMinutes),
        ("MaxTRESPU=cpu=1", Limit::UserTres),
        ("MaxCPUs=1", Limit::MaxTres),
        ("MaxSubmit=1", Limit::MaxSubmit),
        ("MaxSubmitPA=1", Limit::AccountSubmit),
        ("GrpMem=1G", Limit::GrpTres),
        ("MinPrioThresh=1", Limit::MinPriority),
    ];
    for (word, wanted) in cases {
        assert!(matches!(settings::parse(word), Ok(Setting::Limit(limit, _)) if limit == wanted), "{word}");
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(128))]

    #[test]
    fn a_damaged_dump_is_refused_or_loads_to_something_that_round_trips(at in 0..DUMP.len(), noise in "[-:'\"=,#é0-9 \n]{1,12}") {
        if let Ok(dumped) = round_trip(&format!("{}{noise}{}", &DUMP[..at], &DUMP[at..])) {
            prop_assert_eq!(round_trip(&dumped), Ok(dumped));
        }
    }
}

#[test]
fn a_dump_may_end_its_lines_in_any_way() {
    let dump = "# tree\nAccount - 'a':Fairshare=2\nUser - 'u'\n";
    let lines =
        |ending| Vec::from_iter(super::load::changes(&dump.replace('\n', ending)).unwrap().iter().map(|it| it.line));
    assert_eq!(["\n", "\r\n", "\r"].map(lines), [[Some(2), Some(3)]; 3]);
}
