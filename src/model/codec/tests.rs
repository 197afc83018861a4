use serde::{Deserialize, Serialize};

use super::*;

mod old {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub struct Exit {
        pub signal: u8,
        pub code: u8,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub struct Ping;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub enum Hello {
        Node { hostname: String },
        Relay(Vec<Exit>, Ping, u8),
    }
}

/// The same types one release later. They have names that format 1 knows.
mod new {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub struct Exit {
        pub signal: u8,
        pub code: u8,
        #[serde(default)]
        pub cores: Vec<(String, Option<u32>)>,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub struct Ping {
        #[serde(default)]
        pub deep: bool,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    pub enum Hello {
        Node {
            hostname: String,
            #[serde(default)]
            port: u16,
        },
        Relay(Vec<Exit>, Ping, u8),
        Peer(u32),
    }
}

const VERSIONS: [Version; 2] = [format1::VERSION, Version::CURRENT];

fn old_values() -> [old::Hello; 2] {
    let exit = || old::Exit { signal: 9, code: 1 };
    [old::Hello::Node { hostname: "c1".into() }, old::Hello::Relay(vec![exit(), exit()], old::Ping, 7)]
}

fn new_values(is_set: bool) -> [new::Hello; 2] {
    let exit = || new::Exit { signal: 9, code: 1, cores: if is_set { vec![("core".into(), None)] } else { vec![] } };
    let node = new::Hello::Node { hostname: "c1".into(), port: if is_set { 6818 } else { 0 } };
    [node, new::Hello::Relay(vec![exit(), exit()], new::Ping { deep: is_set }, 7)]
}

/// The error is the writer's or the reader's.
fn pass<T: DeserializeOwned>(version: Version, new_fields: NewFields, value: &impl Serialize) -> Result<T, String> {
    let mut bytes = vec![];
    encode_onto(version, new_fields, value, &mut bytes).map_err(|error| error.to_string())?;
    decode_with(new_fields, &bytes).map(|decoded| decoded.value).map_err(|error| error.to_string())
}

#[test]
fn peers_with_and_without_a_field_understand_each_other() {
    for version in VERSIONS {
        assert_eq!(pass(version, NewFields::Refuse, &old_values()), Ok(new_values(false)));
        assert_eq!(pass(version, NewFields::Refuse, &new_values(false)), Ok(old_values()));
        assert_eq!(pass(version, NewFields::Skip, &new_values(true)), Ok(old_values()));
    }
    assert_eq!(pass(Version::CURRENT, NewFields::Refuse, &new_values(true)), Ok(new_values(true)));
}

#[test]
fn a_new_field_that_is_set_is_not_lost_from_a_request() {
    let refusals =
        |version| new_values(true).map(|value| pass::<old::Hello>(version, NewFields::Refuse, &value).unwrap_err());
    assert_eq!(refusals(format1::VERSION), ["Hello::port is new since format 1", "Exit::cores is new since format 1"]);
    for (refusal, name) in refusals(Version::CURRENT).iter().zip(["Hello", "Exit"]) {
        assert!(refusal.contains(&format!("newer rota, and has a new field of {name}")), "{refusal}");
    }
}

#[test]
fn a_new_variant_is_told_from_damage() {
    let refusal = |version| pass::<old::Hello>(version, NewFields::Skip, &new::Hello::Peer(1)).unwrap_err();
    assert_eq!(refusal(format1::VERSION), "Hello::Peer is new since format 1");
    assert!(refusal(Version::CURRENT).contains("newer rota, and has Hello::Peer"));
}

#[test]
fn bytes_that_are_cut_short_or_left_over_are_damage() {
    for version in VERSIONS {
        let mut bytes = Vec::new();
        encode_onto(version, NewFields::Skip, &old_values(), &mut bytes).unwrap();
        let longer = [&bytes[..], &[0]].concat();
        for damaged in (0..bytes.len()).map(|length| &bytes[..length]).chain([&longer[..]]) {
            assert!(matches!(decode::<[old::Hello; 2]>(damaged), Err(DecodeError::Damaged(_))), "{damaged:?}");
        }
    }
}

#[test]
fn a_version_out_of_range_is_named_too_old_or_too_new() {
    assert!(matches!(decode::<u8>(&[0, 0]), Err(DecodeError::TooOld(_))));
    assert!(matches!(decode::<u8>(&[Version::CURRENT.0 + 1, 0]), Err(DecodeError::TooNew(_))));
}

#[test]
fn depth_and_lists_are_bounded() {
    let nested = [&[Version::CURRENT.0, 0x93, 0, 0][..], &[0x91; 100_000], &[0]].concat();
    assert!(decode_with::<old::Exit>(NewFields::Skip, &nested).err().unwrap().to_string().contains("depth"));
    for version in VERSIONS {
        let refusal = pass::<Vec<Option<[[u64; 32]; 32]>>>(version, NewFields::Skip, &vec![None::<u8>; 10_000]);
        assert!(refusal.unwrap_err().contains("over the limit of 48 MiB"));
    }
}
