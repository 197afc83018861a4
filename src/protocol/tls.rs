//! Mutual TLS between daemons, from the cluster's one key file.
//!
//! Every holder of the key derives the same certificate authority, and signs a certificate of its own with it.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519};
use ring::hkdf;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub type TlsStream = tokio_rustls::TlsStream<TcpStream>;

/// Anyone can open a connection, so those that have not shown the key are few and brief.
pub const MOST_HANDSHAKES: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_KEY_BYTES: usize = 32;
const MAX_KEY_BYTES: usize = 1 << 20;

/// The name in every certificate: the key proves membership of the cluster, not which host is speaking.
const MEMBER: &str = "member.rota.invalid";

/// Named in the handshake by every daemon that goes on to offer its versions.
const PROTOCOL: &[u8] = b"rota";

/// What precedes the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone)]
pub struct Trust {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Trust {
    pub fn load(key: &Path) -> anyhow::Result<Self> {
        let path = key.display();
        let directory = key.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let recipe = format!("copy the cluster's, or for a new cluster run `rota init -d {}`", directory.display());
        let file = std::fs::File::open(key).with_context(|| format!("cannot read the key {path}; {recipe}"))?;
        ensure!(file.metadata()?.mode() & 0o077 == 0, "others have access to the key {path}; run `chmod 600 {path}`");
        let mut secret = Vec::new();
        file.take(MAX_KEY_BYTES as u64 + 1).read_to_end(&mut secret).with_context(|| format!("cannot read {path}"))?;
        ensure!(
            (MIN_KEY_BYTES..=MAX_KEY_BYTES).contains(&secret.len()),
            "the key {path} must hold from {MIN_KEY_BYTES} bytes to 1 MiB; move it away and {recipe}"
        );
        Self::derive(&secret)
    }

    fn derive(secret: &[u8]) -> anyhow::Result<Self> {
        let authority_key = authority_key(secret)?;
        let mut authority = parameters("rota cluster", Vec::new())?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let mut roots = RootCertStore::empty();
        roots.add(authority.self_signed(&authority_key)?.der().clone())?;
        let roots = Arc::new(roots);

        let own_key = KeyPair::generate_for(&PKCS_ED25519)?;
        let issuer = Issuer::new(authority, authority_key);
        let chain = vec![parameters("rota daemon", vec![MEMBER.into()])?.signed_by(&own_key, &issuer)?.der().clone()];
        let own_key = PrivateKeyDer::Pkcs8(own_key.serialize_der().into());

        #[expect(
            deprecated,
            reason = "only for lacking post-quantum key exchange; the other provider is a far larger C build"
        )]
        let mut provider = rustls::crypto::ring::default_provider();
        // The first is what a client uses, and P-384 would make a handshake take three times as long.
        provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
        let provider = Arc::new(provider);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?,
            )
            .with_single_cert(chain.clone(), own_key.clone_key())?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, own_key)?;
        // Tickets are kept by name, and every daemon has the same one.
        client.resumption = rustls::client::Resumption::disabled();
        server.send_tls13_tickets = 0;
        server.alpn_protocols = vec![PROTOCOL.into()];
        client.alpn_protocols = vec![PROTOCOL.into()];
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream> {
        tune(&stream)?;
        handshake(async { Ok(self.acceptor.accept(stream).await?.into()) }).await
    }

    pub async fn dial(&self, host: &str, port: u16) -> io::Result<TlsStream> {
        handshake(async {
            let stream = TcpStream::connect((host, port)).await?;
            tune(&stream)?;
            let name = ServerName::try_from(MEMBER).map_err(io::Error::other)?;
            Ok(self.connector.connect(name, stream).await?.into())
        })
        .await
    }
}

fn authority_key(secret: &[u8]) -> anyhow::Result<KeyPair> {
    let mut seed = [0; 32];
    hkdf::Salt::new(hkdf::HKDF_SHA256, b"rota cluster key")
        .extract(secret)
        .expand(&[b"certificate authority"], hkdf::HKDF_SHA256)
        .and_then(|material| material.fill(&mut seed))
        .map_err(|_| anyhow::anyhow!("cannot derive the certificate authority from the key"))?;
    let document = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
    Ok(KeyPair::from_pkcs8_der_and_sign_algo(&document, &PKCS_ED25519)?)
}

/// Valid at any time that a clock can show, as a node with a flat battery wakes up in 1970.
fn parameters(subject: &str, names: Vec<String>) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, subject);
    parameters.not_before = rcgen::date_time_ymd(1970, 1, 1);
    parameters.not_after = rcgen::date_time_ymd(9999, 12, 31);
    Ok(parameters)
}

/// Small messages leave at once, and an idle link whose peer has lost power ends within two minutes.
fn tune(stream: &TcpStream) -> io::Result<()> {
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &60)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &10)?;
    setsockopt(stream, sockopt::TcpKeepCount, &6)?;
    stream.set_nodelay(true)
}

async fn handshake(steps: impl Future<Output = io::Result<TlsStream>>) -> io::Result<TlsStream> {
    use rustls::Error::{AlertReceived, InvalidCertificate};
    tokio::time::timeout(HANDSHAKE_TIMEOUT, steps).await?.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(InvalidCertificate(_) | AlertReceived(_)) => io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the two sides hold different keys: every host needs the same cluster.key",
            ),
            _ => error,
        }
    })
}

#[cfg(test)]
pub mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tokio::net::TcpListener;

    use super::*;

    async fn meet(server: &Trust, client: &Trust) -> (io::Result<TlsStream>, io::Result<TlsStream>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let accepted = async { server.accept(listener.accept().await?.0).await };
        tokio::join!(accepted, client.dial("127.0.0.1", listener.local_addr().unwrap().port()))
    }

    /// The two ends of a connection. Unless it `offers`, the dialling one shakes hands as a daemon of format 1 does.
    pub async fn connected(offers: bool) -> (TlsStream, TlsStream) {
        let server = Trust::derive(&[1; 32]).unwrap();
        let mut config = (**server.connector.config()).clone();
        config.alpn_protocols.retain(|_| offers);
        let (accepted, dialled) = meet(&server, &Trust { connector: Arc::new(config).into(), ..server.clone() }).await;
        (accepted.unwrap(), dialled.unwrap())
    }

    #[tokio::test]
    async fn holders_of_one_key_meet() {
        let (server, client) = meet(&Trust::derive(&[1; 32]).unwrap(), &Trust::derive(&[1; 32]).unwrap()).await;
        assert!(server.is_ok() && client.is_ok());
    }

    #[tokio::test]
    async fn another_key_is_refused_and_named_as_the_cause() {
        let (server, client) = meet(&Trust::derive(&[1; 32]).unwrap(), &Trust::derive(&[2; 32]).unwrap()).await;
        assert!(server.is_err());
        assert!(client.unwrap_err().to_string().contains("cluster.key"));
    }

    #[tokio::test]
    async fn a_client_that_trusts_the_server_still_needs_the_key() {
        let server = Trust::derive(&[1; 32]).unwrap();
        let mut config = (**server.connector.config()).clone();
        let stranger = Trust::derive(&[2; 32]).unwrap();
        config.client_auth_cert_resolver = stranger.connector.config().client_auth_cert_resolver.clone();
        let (accepted, _) = meet(&server, &Trust { connector: Arc::new(config).into(), ..stranger }).await;
        assert_eq!(accepted.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }

    #[test]
    fn a_key_must_be_long_and_private() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |length, mode| {
            std::fs::write(&file, vec![7; length]).unwrap();
            std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
            Trust::load(file.path()).map(drop).map_err(|error| error.to_string())
        };
        assert_eq!(load(32, 0o600), Ok(()));
        assert!(load(31, 0o600).unwrap_err().contains("32 bytes"));
        assert!(load(32, 0o640).unwrap_err().contains("chmod 600"));
    }
}
