//! Commands and daemons of different releases. `tests/upgrade` does the same with real binaries.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519};
use ring::hkdf;
use rmpv::Value;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{RECORDER, connect, frame, read_frame};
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

/// The certificate authority that every release derives from the cluster's key.
fn authority(cluster: &Cluster) -> (CertificateParams, KeyPair) {
    let (secret, mut seed) = (std::fs::read(cluster.root().join("cluster.key")).unwrap(), [0; 32]);
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, b"rota cluster key").extract(&secret);
    extracted.expand(&[b"certificate authority"], hkdf::HKDF_SHA256).unwrap().fill(&mut seed).unwrap();
    let pkcs8 = [&[0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20][..], &seed].concat();
    let mut parameters = CertificateParams::new([]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, "rota cluster");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    (parameters, KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8.into(), &PKCS_ED25519).unwrap())
}

/// Connects as the node's agent of a release that speaks versions 8 and 9.
fn future_agent(cluster: &Cluster, node: &str) -> StreamOwned<ClientConnection, TcpStream> {
    const MEMBER: &str = "member.rota.invalid";
    let ((authority, authority_key), mut roots) = (authority(cluster), RootCertStore::empty());
    roots.add(authority.self_signed(&authority_key).unwrap().der().clone()).unwrap();
    let (issuer, key) = (Issuer::new(authority, authority_key), KeyPair::generate_for(&PKCS_ED25519).unwrap());
    let certificate = CertificateParams::new([MEMBER.into()]).unwrap().signed_by(&key, &issuer).unwrap();
    #[expect(deprecated, reason = "it is the one provider that is built")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap().with_root_certificates(roots);
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut config = builder.with_client_auth_cert(vec![certificate.der().clone()], key.into()).unwrap();
    config.alpn_protocols = vec![b"rota".into()];

    let port: u16 = cluster.read("../run/controller.port").trim().parse().unwrap();
    let connection = ClientConnection::new(Arc::new(config), MEMBER.try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, TcpStream::connect(("127.0.0.1", port)).unwrap());
    let offer = Value::Array(vec![8.into(), 9.into(), "9.0".into()]);
    stream.write_all(&[encode(&offer), encode(&variant("Node", vec![node.into(), node.into()]))].concat()).unwrap();
    stream.flush().unwrap();
    stream
}

#[test]
fn a_node_whose_agent_is_too_new_says_so_keeps_its_jobs_and_returns_by_itself() {
    let cluster = Cluster::with("SlurmdTimeout=5");
    let job = cluster.submit(&format!("-w c1 {RECORDER}"));
    cluster.await_file("starts", "1-0");
    cluster.stop_daemon("c1", Signal::SIGKILL);
    let future = future_agent(&cluster, "c1");
    let words = "the agent (rota 9.0, versions 8 to 9) is too new for the controller";
    cluster.await_output(&format!("sinfo -h -R -n c1 -o %E | grep -cF '{words}'"), "1");
    let doctor = cluster.run("rota doctor").stdout;
    assert!(doctor.contains(words) && doctor.contains("install one release"), "{doctor}");
    let waiting = cluster.submit("-w c1 --wrap true");
    cluster.ok("scontrol update nodename=c1 state=resume; scontrol reconfigure");

    // The other node falls silent later, so its timeout shows that the first one's would have passed.
    cluster.stop_daemon("c2", Signal::SIGKILL);
    cluster.await_output("sinfo -h -n c2 -o %E", "Not responding");
    assert!(cluster.ok("sinfo -h -n c1 -o %E").contains(words));
    assert_eq!(cluster.ok("squeue -h -S i -o %T | xargs").trim(), "RUNNING PENDING");

    cluster.start_daemon("c1");
    cluster.await_state(waiting, "COMPLETED");
    drop(future);
    cluster.write("go", "");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.read("starts"), "1-0\n");

    let future = future_agent(&cluster, "c2");
    cluster.await_output(&format!("sinfo -h -n c2 -o %E | grep -cF '{words}'"), "1");
    drop(future);
    cluster.await_output("sinfo -h -n c2 -o %E", "Not responding");
}
