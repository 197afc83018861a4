use std::path::Path;

use super::arguments::{ArgumentLists, has_none};
use super::file::{Reader, Row, Writer};
use super::site::Facts;
use super::slurm::Slurm;
use super::{history, queue, usage};
use crate::model::accounts::Spender;
use crate::model::{JobId, JobState, Timestamp};

fn file(columns: &[&str], rows: &[&[&[u8]]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    writer.columns("row", columns).unwrap();
    rows.iter().for_each(|row| writer.row("row", *row).unwrap());
    writer.finish().unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<Vec<Row>, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, bytes).unwrap();
    let mut reader = Reader::open(Path::new(path.path())).map_err(|error| error.to_string())?;
    std::iter::from_fn(|| reader.next_row().transpose()).collect::<Result<_, _>>().map_err(|error| error.to_string())
}

fn row(fields: &[(&str, &str)]) -> Row {
    let (columns, values): (Vec<_>, Vec<_>) = fields.iter().map(|(column, value)| (*column, value.as_bytes())).unzip();
    read(&file(&columns, &[&values])).unwrap().remove(0)
}

#[test]
fn every_byte_comes_through_even_by_way_of_windows() {
    let all: Vec<u8> = (0..=255).chain(*b"\\x41\\\\").collect();
    let bytes = file(&["A", "B"], &[&[&all, b""]]);
    let from_windows = format!("\u{feff}{}\r\n", String::from_utf8(bytes.clone()).unwrap().replace('\n', "\r\n"));
    for rows in [read(&bytes).unwrap(), read(from_windows.as_bytes()).unwrap()] {
        assert_eq!((rows[0].bytes("A"), rows[0].bytes("B"), rows[0].bytes("C")), (all.clone(), vec![], vec![]));
    }
}

#[test]
fn any_cut_and_any_changed_byte_is_refused() {
    let bytes = file(&["A"], &[&[b"one"], &[b"two"]]);
    for at in 0..bytes.len() - 1 {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert!(read(&bytes[..at]).is_err() && read(&changed).is_err(), "at byte {at}");
    }
    let lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    let refusal = |lines: &[&[u8]]| read(&lines.concat()).err().unwrap();
    assert!(refusal(&lines[..3]).ends_with("line 4: the export is cut off"));
    assert!(refusal(&[lines[0], lines[1], lines[3], lines[4]]).contains("line 3: it is damaged"));
    assert!(refusal(&[&bytes, &bytes]).ends_with("line 6: it comes after the export's end"));
}

#[test]
fn a_record_ends_by_its_count_of_fields() {
    let (slurm, mut records) = (Slurm { separator: "~7^".into() }, Vec::new());
    let mut keep = |record| {
        records.push(record);
        Ok(())
    };
    slurm.records(&["printf", r"1~7^\na|^b\n~7^\n2~7^~7^\n"], 2, &mut keep).unwrap();
    assert!(slurm.records(&["printf", r"3~7^\n"], 2, &mut keep).is_err());
    assert_eq!(records, [[b"1".to_vec(), b"\na|^b\n".to_vec()], [b"2".to_vec(), vec![]]]);
    assert!(slurm.output(&["sh", "-c", "echo no way >&2; exit 1"]).unwrap_err().to_string().ends_with("no way"));
}

#[test]
fn arguments_are_taken_only_where_they_are_certain() {
    let list = |words: &[&str]| {
        let string = |word: &&str| [&(word.len() as u32 + 1).to_be_bytes(), word.as_bytes(), b"\0"].concat();
        [b"noise".to_vec(), (words.len() as u32).to_be_bytes().into(), words.iter().flat_map(string).collect()].concat()
    };
    let state =
        [&["/w/s.sh", "a b", "c"][..], &["/w/s.sh", "d"], &["/w/t.sh", "a b"], &["/w/t.sh", "a", "b"]].map(list);
    let state = state.concat();
    let lists = ArgumentLists::find(&state, false);
    assert_eq!(lists.of(b"/w/s.sh", b"sbatch -H s.sh a b c"), Some(vec![&b"a b"[..], b"c"]));
    assert_eq!(lists.of(b"/w/s.sh d", b""), Some(vec![&b"d"[..]]));
    assert_eq!((lists.of(b"/w/s.sh", b""), lists.of(b"/w/t.sh", b"sbatch t.sh a b")), (None, None));
    let record = |id: u8, words| [&[0, 0, 0, 9][..], &[0; 15], &[id], b"\0\0\0\x02t\0", &list(words)].concat();
    let state = [record(1, &["/w/t.sh", "a b"]), record(2, &["/w/t.sh", "a", "b"])].concat();
    let lists = ArgumentLists::find(&state, false);
    assert_eq!(lists.of_job(2, 9, b"t", b"/w/t.sh"), Some(vec![&b"a"[..], b"b"]));
    assert_eq!((lists.of_job(2, 9, b"u", b"/w/t.sh"), lists.of_job(3, 9, b"t", b"/w/t.sh")), (None, None));
    assert!(has_none(b"/w/u.sh", b"sbatch ./u.sh") && !has_none(b"/w/u.sh", b"sbatch u.sh u.sh"));
}

#[test]
fn an_account_keeps_what_its_former_users_spent() {
    let text = "ClusterName=lab Account=physics UserName= Partition= Priority=0 ID=4
    UsageRaw/Norm/Efctv=900.00/1.00/0.00
    ParentAccount=root(1) Lineage=/physics/ DefAssoc=No
    GrpTRESMins=cpu=100(15),gres/gpu=N(2)
ClusterName=lab Account=physics UserName=ann(1000) Partition=gpu Priority=0 ID=5
    UsageRaw/Norm/Efctv=600.00/1.00/0.00
    ParentAccount= Lineage=/physics/0-ann/ DefAssoc=Yes
    GrpSubmitJobs=N(9) GrpWall=N(2.50)
    GrpTRESMins=cpu=N(10),gres/gpu=N(2)
QOS=short(2)
    UsageRaw=12.000000";
    let rows: Vec<_> = text.lines().map(|line| row(&[("Line", line)])).collect();
    let figures = usage::usage(&rows).into_iter().map(|(spender, used)| {
        let who = match spender {
            Spender::Member(member) => format!("{} {}", member.user, member.partition),
            Spender::Qos(name) => name.into(),
        };
        format!("{who} {} {:?}", used.billed(), ["cpu", "gres/gpu", "wall"].map(|name| used.get(name).counted))
    });
    let expected =
        ["(former) (slurm) 300 [300.0, 0.0, 0.0]", "ann gpu 600 [600.0, 120.0, 150.0]", "short 12 [0.0, 0.0, 0.0]"];
    assert_eq!(Vec::from_iter(figures), expected);
}

#[test]
fn a_job_holds_on_its_nodes_what_accounting_says_it_held() {
    let line = |more: &[(&str, &str)]| {
        row(&[&[("UID", "7"), ("GID", "7"), ("Start", "100"), ("End", "200"), ("State", "TIMEOUT")], more].concat())
    };
    let whole = line(&[("NodeList", "g[1-3]"), ("AllocTRES", "cpu=11,gres/gpu:a100=4,gres/gpu=5,mem=3G,node=3")]);
    let mut job = history::job(&whole, JobId(1), 0, false).unwrap();
    let batch = line(&[("NodeList", "g2"), ("AllocTRES", "cpu=6,gres/gpu:a100=3,gres/gpu=3,mem=1G,node=1")]);
    assert_eq!(history::step(&batch, "batch", &mut job).unwrap(), None);
    let run = job.run().unwrap();
    let parts = run.nodes.iter().map(|grant| (grant.node.as_str(), grant.cpu_count(), grant.memory_mb));
    assert_eq!(Vec::from_iter(parts), [("g2", 6, 1024), ("g1", 3, 1024), ("g3", 2, 1024)]);
    assert_eq!((run.gpu_share(), job.state(), job.owner.name.as_str()), (5.0, JobState::Timeout, "7"));
}

#[test]
fn a_waiting_job_keeps_its_container_and_none_of_its_files_is_opened() {
    let line = row(&[
        ("JobID", "7"),
        ("UserID", "7"),
        ("GroupID", "7"),
        ("SubmitTime", "100"),
        ("ArgumentsKnown", "yes"),
        ("Script", "#!/bin/sh\n#SBATCH --signal=B:USR1 --bbf=/no/such/file --container-image=/a.sif\ntrue\n"),
        ("Environment", "\0\0\0\x01SLURM_HOSTFILE=/no/such/file\0"),
    ]);
    let facts = Facts { taken: Timestamp(200), cluster: "lab".into(), default_memory_per_cpu: None };
    let queue::Waiting { job, context, dropped, .. } = queue::waiting(&line, &facts).unwrap();
    assert!(dropped.is_empty() && job.spec.warning.is_some(), "{dropped:?}");
    assert!(context.variables.iter().any(|variable| variable.starts_with(b"SLURM_HOSTFILE=")));
    assert_eq!(context.container.unwrap().image.as_slice(), b"/a.sif");
}
