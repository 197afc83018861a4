use super::{Bug, Options, run, simulate};

/// `ROTA_SEEDS=FIRST..PAST` runs others.
#[test]
fn the_promises_hold_under_faults() {
    let seeds = std::env::var("ROTA_SEEDS").unwrap_or("0..100".into());
    let (first, past) = seeds.split_once("..").unwrap();
    match run(first.parse().unwrap()..past.parse().unwrap()) {
        Ok(report) => eprintln!("{report}"),
        Err(failures) => panic!("{failures}"),
    }
}

#[test]
fn seeds_that_have_found_bugs_pass() {
    for seed in [338, 782, 3895, 19_128] {
        run(seed..seed + 1).unwrap();
    }
}

#[test]
fn a_seed_decides_everything() {
    for seed in 0..10 {
        let tally = || simulate(seed, Options::default()).unwrap();
        assert_eq!(tally(), tally());
    }
}

#[test]
fn planted_bugs_are_caught() {
    let planted = [
        (Bug::AnswersBeforeCommit, "is lost"),
        (Bug::ActsBeforeCommit, "started twice"),
        (Bug::DiskIgnoresSyncs, "is lost"),
        (Bug::CacheIsTrusted, "is lost"),
        (Bug::OwnerPassesForRoot, "has got out of"),
        (Bug::CardsAreMistaken, "/dev/nvidia0 has attempts"),
        (Bug::UsageIsNotStored, "does not add up"),
        (Bug::RetryTakesNewToken, "queued twice"),
        (Bug::RebootGoesUnnoticed, "started twice"),
        (Bug::NodeHidesWhatItHolds, "stray"),
        (Bug::NodeReportsOnlyOnce, "never comes to rest"),
        (Bug::AgentIgnoresTerms, "started twice"),
    ];
    for (bug, complaint) in planted {
        let uses_store = matches!(bug, Bug::DiskIgnoresSyncs | Bug::CacheIsTrusted);
        let options = Options { bug: Some(bug), uses_store, keeps_diary: false };
        let is_caught = |seed| simulate(seed, options).is_err_and(|failure| failure.to_string().contains(complaint));
        assert!((0..300).any(is_caught), "{bug:?} goes unnoticed");
    }
}
