use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::model::User;

const SECRET: &[u8] = b"thirty-two bytes of a site's key";

struct Site {
    config: Config,
    directory: tempfile::TempDir,
}

fn site(parameters: &str) -> Site {
    let directory = tempfile::tempdir().unwrap();
    let text = format!(
        "SlurmctldHost=head\nSlurmUser=slurm\nStateSaveLocation={}\nAuthAltTypes=auth/jwt\nAuthAltParameters={parameters}",
        directory.path().display()
    );
    let site = Site { config: crate::config::from_text(&text, "").unwrap().config, directory };
    site.write_key(SECRET, 0o600);
    site
}

impl Site {
    fn write_key(&self, secret: &[u8], mode: u32) {
        let path = self.directory.path().join("jwt_hs256.key");
        std::fs::write(&path, secret).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode)).unwrap();
    }

    fn create(&self, caller: &str, user: Option<&str>, lifespan: Option<u32>) -> Result<String, Failure> {
        let caller = Caller { user: User { uid: 1000, name: caller.into(), ..User::default() }, groups: Vec::new() };
        create(&self.config, &caller, &CreateToken { user: user.map(Name::from), lifespan })
    }

    fn verdict(&self, token: &str) -> String {
        verify(&self.config, token).map_or_else(|failure| failure.detail, String::from)
    }
}

fn signed(claims: Value) -> String {
    provider::install();
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(SECRET).unwrap()).unwrap()
}

#[test]
fn a_token_names_its_user_until_the_key_changes() {
    let site = site("");
    let token = site.create("ada", None, None).unwrap();
    assert_eq!(site.verdict(&token), "ada");
    site.write_key(b"another", 0o600);
    assert_eq!(site.verdict(&token), "the token is not signed with a key of this cluster");
}

#[test]
fn only_a_live_token_with_an_end_and_a_user_counts() {
    let (site, later) = (site("userclaimfield=login"), now().0 + 3600);
    let verdict = |claims| site.verdict(&signed(claims));
    assert_eq!(verdict(json!({"exp": later, "login": "ada", "sun": "root", "aud": "portal"})), "ada");
    assert_eq!(verdict(json!({"exp": now().0 - 1, "sun": "ada"})), "the token has expired");
    assert_eq!(verdict(json!({"exp": later, "nbf": later, "sun": "ada"})), "the token is not valid yet");
    assert_eq!(verdict(json!({"sun": "ada"})), "the token has no exp");
    assert!(verdict(json!({"exp": later, "sun": 0})).starts_with("the token names no user"));
}

#[test]
fn a_token_without_its_signature_is_refused() {
    let site = site("");
    let token = site.create("ada", None, None).unwrap();
    let [header, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { panic!("{token}") };
    // `{"alg":"none"}`
    for token in [format!("eyJhbGciOiJub25lIn0.{claims}."), format!("{header}.{claims}."), String::new()] {
        assert_eq!(verify(&site.config, &token).unwrap_err().kind, FailureKind::BadToken, "{token}");
    }
}

#[test]
fn the_settings_bind_all_but_the_superuser() {
    let capped = site("max_token_lifespan=60");
    assert!(capped.create("ada", None, None).is_ok() && capped.create("ada", None, Some(61)).is_err());
    assert!(capped.create("ada", Some("bob"), None).is_err());
    assert_eq!(capped.verdict(&capped.create("slurm", Some("bob"), Some(61)).unwrap()), "bob");
    let closed = site("disable_token_creation");
    assert!(closed.create("ada", None, None).is_err() && closed.create("slurm", None, None).is_ok());
}

#[test]
fn no_token_counts_while_they_are_off_or_the_key_is_open_to_all() {
    let mut site = site("");
    let token = site.create("ada", None, None).unwrap();
    site.write_key(SECRET, 0o644);
    assert!(verify(&site.config, &token).is_err());
    assert!(check_keys(&site.config.controller).unwrap_err().contains("open to all users"));
    site.write_key(SECRET, 0o600);
    site.config.controller.tokens.enabled = false;
    assert!(site.verdict(&token).starts_with("tokens are off") && site.create("ada", None, None).is_err());
}
