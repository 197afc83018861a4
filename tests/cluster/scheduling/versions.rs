//! Commands and daemons of different releases. `tests/upgrade` does the same with real binaries.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};

use rmpv::Value;

use super::{connect, frame, read_frame};
use crate::harness::Cluster;

fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).unwrap();
    frame(&[&[2], &bytes])
}

fn decode(frame: &[u8]) -> Value {
    assert_eq!(frame[4], 2);
    rmpv::decode::read_value(&mut &frame[5..]).unwrap()
}

fn variant(name: &str, fields: Vec<Value>) -> Value {
    Value::Map(vec![(name.into(), Value::Array(fields))])
}

/// The fields of the struct that is found by these positions, where a variant counts as a struct of one field.
fn fields_at<'a>(value: &'a mut Value, path: &[usize]) -> &'a mut Vec<Value> {
    match (value, path) {
        (Value::Array(fields), []) => fields,
        (Value::Array(fields), [index, rest @ ..]) => fields_at(&mut fields[*index], rest),
        (Value::Map(variant), [0, rest @ ..]) => fields_at(&mut variant[0].1, rest),
        (other, _) => panic!("{other} has no {path:?}"),
    }
}

fn ask(stream: &mut UnixStream, request: &[u8]) -> Vec<u8> {
    stream.write_all(request).unwrap();
    read_frame(stream)
}

#[test]
fn a_daemon_answers_in_the_version_that_it_is_asked_in_and_says_what_it_is_too_old_for() {
    let cluster = Cluster::start();
    for socket in ["controller.sock", "agent-c1.sock"] {
        let ask =
            |request: &[u8]| ask(&mut UnixStream::connect(cluster.root().join("run").join(socket)).unwrap(), request);
        // `Ping` in format 1, and `Last` with the cluster's name.
        assert_eq!(ask(&frame(&[&[1, 0]]))[4..11], *b"\x01\x01\x04test");
        let answer = |request| decode(&ask(&encode(&request))).to_string();
        assert!(answer(variant("Ping", vec![Value::Nil, false.into()])).starts_with(r#"{"Last": ["test""#));
        for (request, unknown) in
            [(variant("Ping", vec![true.into()]), "field of Ping"), (variant("Fly", vec![]), "Request::Fly")]
        {
            let refusal = answer(request);
            assert!(refusal.contains("the controller is too old") && refusal.contains(unknown), "{refusal}");
        }
    }
}

#[test]
fn a_job_with_a_field_that_the_other_side_lacks_is_submitted_and_shown() {
    let cluster = Cluster::start();
    cluster.ok("mkdir between");
    let between = UnixListener::bind(cluster.path("between/controller.sock")).unwrap();
    let submit = |new_field: Value| {
        let sbatch = cluster.spawn("ROTA_RUN_DIR=between sbatch --parsable --hold -J kept --wrap true");
        let mut command = between.accept().unwrap().0;
        let mut request = decode(&read_frame(&mut command));
        // `Submit`, its job, the spec, and its needs.
        fields_at(&mut request, &[0, 1, 0, 9]).push(new_field);
        command.write_all(&ask(&mut connect(&cluster), &encode(&request))).unwrap();
        sbatch.wait()
    };
    assert_eq!(submit(Value::Nil).stdout, "1\n");
    assert!(submit(4.into()).stderr.contains("does not know a new field of Needs"));

    let squeue = cluster.spawn("ROTA_RUN_DIR=between squeue -h -j 1 -o '%i %j %m'");
    let mut command = between.accept().unwrap().0;
    let mut answer = decode(&ask(&mut connect(&cluster), &read_frame(&mut command)));
    // `Last`, its first view, the job, the spec, and its needs.
    fields_at(&mut answer, &[0, 0, 0, 4, 9]).push(variant("New", vec!["to the command".into()]));
    command.write_all(&encode(&answer)).unwrap();
    assert_eq!(squeue.wait().stdout, "1 kept 100M\n");
}

#[test]
fn a_command_asks_a_daemon_of_format_1_again_in_that() {
    let cluster = Cluster::start();
    cluster.ok("mkdir between");
    let between = UnixListener::bind(cluster.path("between/controller.sock")).unwrap();
    let sbatch = cluster.spawn("ROTA_RUN_DIR=between sbatch --parsable --hold --wrap true");
    let mut command = between.accept().unwrap().0;
    assert_eq!(read_frame(&mut command)[4], 2);
    let words = b"cannot read a message, as it is in format 2, and this rota knows formats up to 1: upgrade rota here";
    // `Failed`, `Other` with those words, and no detail.
    command.write_all(&frame(&[&[1, 2, 35, words.len() as u8], words, &[0]])).unwrap();
    let mut command = between.accept().unwrap().0;
    let request = read_frame(&mut command);
    assert_eq!(request[4], 1);
    command.write_all(&ask(&mut connect(&cluster), &request)).unwrap();
    assert_eq!(sbatch.wait().stdout, "1\n");
}
