//! The files that hold the keys of tokens. An error is a sentence for the administrator.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jsonwebtoken::DecodingKey;
use serde::Deserialize;

use crate::config::ControllerSettings;

/// In `StateSaveLocation`.
const DEFAULT_KEY: &str = "jwt_hs256.key";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<PublicKey>,
}

/// Keys of other kinds may stand in the same set, so every part may be absent.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PublicKey {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    n: String,
    e: String,
}

/// What keeps the configured keys from being used.
pub fn check_keys(settings: &ControllerSettings) -> Result<(), String> {
    secret(settings)?;
    let keys = of_provider(settings, None)?;
    match settings.tokens.provider_keys.as_ref().filter(|_| keys.is_empty()) {
        Some(path) => Err(format!("{} holds no RS256 key for signatures", path.display())),
        None => Ok(()),
    }
}

/// The site's own key. A site that names only a provider's keys has none.
pub fn secret(settings: &ControllerSettings) -> Result<Option<Vec<u8>>, String> {
    let usual = || settings.tokens.provider_keys.is_none().then(|| settings.state_dir.join(DEFAULT_KEY));
    let Some(path) = settings.tokens.key.clone().or_else(usual) else { return Ok(None) };
    read(&path, 0o007, "open to").map(Some)
}

/// The provider's RS256 keys: those with this id, or all.
pub fn of_provider(settings: &ControllerSettings, id: Option<&str>) -> Result<Vec<DecodingKey>, String> {
    let Some(path) = &settings.tokens.provider_keys else { return Ok(Vec::new()) };
    let set: KeySet = serde_json::from_slice(&read(path, 0o002, "writable by")?)
        .map_err(|error| format!("{} is no set of JSON web keys: {error}", path.display()))?;
    let is_wanted = |key: &&PublicKey| {
        key.kty == "RSA"
            && key.alg.as_deref().is_none_or(|algorithm| algorithm == "RS256")
            && key.purpose.as_deref().is_none_or(|purpose| purpose == "sig")
            && (id.is_none() || key.kid.as_deref() == id)
    };
    Ok(set
        .keys
        .iter()
        .filter(is_wanted)
        .filter_map(|key| DecodingKey::from_rsa_components(&key.n, &key.e).ok())
        .collect())
}

fn read(path: &Path, forbidden_mode: u32, forbidden: &str) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let file = std::fs::File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.mode() & forbidden_mode != 0 {
        return Err(format!("{} is {forbidden} all users, who could then pose as root", path.display()));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.is_empty() { Err(format!("{} is empty", path.display())) } else { Ok(bytes) }
}
