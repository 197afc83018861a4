//! JSON web tokens: making them, and finding whom one speaks for.
//!
//! The keys are read for each token, so a new key is in force at once, and an old one is void at once.

mod keys;
mod provider;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

pub use self::keys::check_keys;
use super::access::is_superuser;
use super::exchange::Exchange;
use super::shared::now;
use crate::config::{Config, ControllerSettings};
use crate::model::text::excerpt;
use crate::model::{Caller, Failure, FailureKind, Name, Seconds};
use crate::protocol::requests::{CreateToken, Credentials};

const DEFAULT_LIFESPAN: Seconds = 1800;
/// An identity provider's token that lists many groups has a few thousand.
const MAX_TOKEN_BYTES: usize = 32 << 10;

/// Blocks on the disk.
pub fn create(config: &Config, caller: &Caller, asked: &CreateToken) -> Result<String, Failure> {
    let (settings, is_superuser) = (enabled(config)?, is_superuser(config, caller));
    let user = asked.user.as_ref().unwrap_or(&caller.user.name);
    if !is_superuser && *user != caller.user.name {
        return Err(Failure::invalid_user("only root or SlurmUser may make a token for another user"));
    }
    if !is_superuser && settings.tokens.only_superuser_creates {
        return Err(FailureKind::Denied.because("AuthAltParameters has disable_token_creation; ask an administrator"));
    }
    let longest = settings.tokens.max_lifespan.filter(|_| !is_superuser).unwrap_or(Seconds::MAX);
    let lifespan = asked.lifespan.map_or(DEFAULT_LIFESPAN.min(longest), Seconds::from);
    if lifespan > longest {
        return Err(FailureKind::BadTimeLimit.because(format!("max_token_lifespan is {longest} seconds")));
    }
    let no_key = "tokens come from the identity provider; add jwt_key to AuthAltParameters to make them here too";
    let secret = keys::secret(settings).map_err(|problem| FailureKind::Disabled.because(problem))?;
    let secret = secret.ok_or_else(|| FailureKind::Disabled.because(no_key))?;
    provider::install();
    let claims = json!({"exp": now().0 + lifespan, "iat": now().0, "sun": user});
    EncodingKey::from_secret(&secret)
        .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key))
        .map_err(|error| Failure::other(format!("cannot sign the token: {error}")))
}

/// The user whom the credentials speak for. If the token is another's, the audit trail is told with the host.
pub async fn caller(exchange: &mut Exchange<'_>, credentials: Credentials) -> Result<Arc<Caller>, Failure> {
    let (shared, Credentials { token, user }) = (exchange.shared, credentials);
    let name = exchange.work(move |_, snapshot| verify(&snapshot.state.config, &token)).await?;
    let holder = shared.callers.find_named(&name).await?;
    match user.filter(|user| *user != name && *user != holder.user.name && *user != holder.user.uid.to_string()) {
        None => Ok(holder),
        Some(other) if is_superuser(&shared.snapshot().state.config, &holder) => {
            exchange.host = format!("{} ({}'s token)", exchange.host, holder.user.name).into();
            shared.callers.find_named(&other).await
        }
        Some(other) => Err(refusal(format!("the token is {name}'s, and cannot speak for {}", excerpt(&other)))),
    }
}

/// The name of the user in a token that is signed with one of the keys and has not expired. Blocks on the disk.
fn verify(config: &Config, token: &str) -> Result<Name, Failure> {
    let settings = enabled(config).map_err(|failure| refusal(failure.detail))?;
    if token.len() > MAX_TOKEN_BYTES {
        return Err(refusal(format!("a token has at most {MAX_TOKEN_BYTES} bytes")));
    }
    provider::install();
    let unsigned = || refusal("that is no token signed with HS256 or RS256; `scontrol token` makes one");
    let header = jsonwebtoken::decode_header(token).map_err(|_| unsigned())?;
    // The header only chooses between the two kinds of key. Each is used with its own algorithm alone.
    let candidates = match header.alg {
        Algorithm::HS256 => {
            let secret = keys::secret(settings).map_err(unusable)?;
            Vec::from_iter(secret.and_then(|secret| DecodingKey::from_secret(&secret).ok()))
        }
        Algorithm::RS256 => keys::of_provider(settings, header.kid.as_deref()).map_err(unusable)?,
        _ => return Err(unsigned()),
    };
    let mut validation = Validation::new(header.alg);
    // Slurm has no setting for an audience, and providers put one in every token.
    (validation.leeway, validation.validate_nbf, validation.validate_aud) = (0, true, false);
    for key in &candidates {
        match jsonwebtoken::decode::<Value>(token, key, &validation).map_err(|error| error.into_kind()) {
            Ok(signed) => return user_in(&signed.claims, settings),
            Err(ErrorKind::InvalidSignature) => {}
            Err(ErrorKind::ExpiredSignature) => return Err(refusal("the token has expired")),
            Err(ErrorKind::ImmatureSignature) => return Err(refusal("the token is not valid yet")),
            Err(ErrorKind::MissingRequiredClaim(claim)) => return Err(refusal(format!("the token has no {claim}"))),
            Err(_) => return Err(unsigned()),
        }
    }
    Err(refusal("the token is not signed with a key of this cluster"))
}

fn user_in(claims: &Value, settings: &ControllerSettings) -> Result<Name, Failure> {
    let mut names = settings.tokens.user_claim.as_deref().into_iter().chain(["sun", "username"]);
    let user = names.find_map(|name| claims.get(name)?.as_str()).filter(|user| !user.is_empty());
    user.map(Name::from).ok_or_else(|| refusal("the token names no user; userclaimfield says which claim does"))
}

fn enabled(config: &Config) -> Result<&ControllerSettings, Failure> {
    let off = || FailureKind::Disabled.because("tokens are off; AuthAltTypes=auth/jwt in slurm.conf turns them on");
    Some(&config.controller).filter(|settings| settings.tokens.enabled).ok_or_else(off)
}

fn refusal(why: impl Into<String>) -> Failure {
    FailureKind::BadToken.because(why)
}

/// The problem names the controller's files, which are no business of a stranger's.
fn unusable(_problem: String) -> Failure {
    refusal("the controller cannot use its key; `rota doctor` on its host says why")
}
