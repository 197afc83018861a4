//! One request over HTTP: who sends it, its body, and its answer.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use super::body::MAX_BODY_BYTES;
use super::call::Call;
use super::listeners::Peer;
use super::openapi;
use super::refusal::Refusal;
use super::server::{Server, WAITING_PER_USER};
use crate::commands::cli::printable;
use crate::protocol::requests::Credentials;

/// For a body to arrive, and for each piece of an answer to be taken.
const TRANSFER_TIME: Duration = Duration::from_secs(30);
/// An answer that is longer goes out in pieces of this size, while the rest is written.
const PIECE_BYTES: usize = 256 << 10;
const OPENAPI_PATHS: [&str; 3] = ["/openapi", "/openapi.json", "/openapi/v3"];
const JSON: &str = "application/json";

type Answer = Response<Either<Full<Bytes>, Channel<Bytes, io::Error>>>;

pub async fn answer(server: Arc<Server>, peer: Peer, request: Request<Incoming>) -> Answer {
    let line = format!("{} {} {}", peer.address, request.method(), request.uri().path());
    let answer = respond(&server, peer, request).await.unwrap_or_else(|(status, text)| plain(status, &text));
    if server.settings.is_verbose {
        info!("{}: {}", printable(&line), answer.status());
    }
    answer
}

/// The error is what is said, as plain text, to a request that gets no further than HTTP.
async fn respond(server: &Arc<Server>, peer: Peer, request: Request<Incoming>) -> Result<Answer, (StatusCode, String)> {
    let (settings, (head, body)) = (&server.settings, request.into_parts());
    let path = head.uri.path().trim_end_matches('/');
    if head.method == Method::GET && OPENAPI_PATHS.contains(&path) {
        let document = server.openapi.get_or_init(|| openapi::document(&settings.offer).to_string().into());
        return Ok(whole(StatusCode::OK, JSON, document.clone()));
    }
    let credentials = credentials(&head.headers).filter(|_| settings.takes_tokens);
    if credentials.is_none() && !(settings.takes_own_user && peer.is_own_user) {
        let text = "Authentication failure: send a token as X-SLURM-USER-TOKEN, or as Authorization: Bearer";
        return Err((StatusCode::UNAUTHORIZED, text.into()));
    }
    let unknown = || (StatusCode::NOT_FOUND, "There is no such route. /openapi/v3 lists those that there are.".into());
    let found = settings.offer.find(head.method.as_str(), path).ok_or_else(unknown)?;
    let mut call = Call::new(found, head.uri.query().unwrap_or_default(), credentials, peer.address);

    // No stranger's body is read, and no turn is taken in a name that is only claimed.
    let (identified, mut call) = spawn_blocking(move || (call.identify(), call)).await.map_err(bug)?;
    let (mut turn, mut bytes) = (None, Bytes::new());
    if identified.is_ok() {
        let crowded =
            || (StatusCode::TOO_MANY_REQUESTS, format!("At most {WAITING_PER_USER} of a user's requests may wait."));
        turn = Some(server.turn_of(call.who.user.uid).await.ok_or_else(crowded)?);
        bytes = read_body(&head.headers, body).await?;
    }
    let (sender, receiver) = oneshot::channel();
    let (runtime, is_pretty) = (Handle::current(), settings.is_pretty);
    spawn_blocking(move || {
        let outcome = call.run(identified, &bytes);
        let status = outcome.as_ref().err().map_or(StatusCode::OK, Refusal::status);
        if let (StatusCode::BAD_REQUEST, Err(refusal)) = (status, &outcome) {
            // As in Slurm, what is no JSON is not answered in JSON.
            sender.send(plain(status, &refusal.description)).ok();
            return;
        }
        let mut output =
            BufWriter::with_capacity(PIECE_BYTES, Outlet { status, head: Some(sender), pieces: None, runtime });
        let written = call.write(outcome, &mut output, is_pretty);
        let (outlet, rest) = output.into_parts();
        outlet.finish(written.map(|()| rest.unwrap_or_default()));
        drop(turn);
    });
    receiver.await.map_err(bug)
}

fn bug(_: impl std::error::Error) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, "The request has met a fault of rota's, which slurmrestd has logged.".into())
}

fn credentials(headers: &HeaderMap) -> Option<Credentials> {
    let text =
        |name: &str| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes())).filter(|text| !text.is_empty());
    let bearer = || {
        let authorization = text("authorization")?;
        let (scheme, token) = authorization.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
    };
    let token = text("x-slurm-user-token").map(String::from).or_else(bearer)?;
    Some(Credentials { token, user: text("x-slurm-user-name").map(Into::into) })
}

async fn read_body(headers: &HeaderMap, body: Incoming) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("A body has at most {} MiB.", MAX_BODY_BYTES >> 20));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let kind = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    if !body.is_end_stream() && kind.is_some_and(|kind| kind.contains("yaml")) {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "A body is JSON; YAML is not read.".into()));
    }
    match timeout(TRANSFER_TIME, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("The body cannot be read: {error}."))),
        Err(_) => {
            Err((StatusCode::REQUEST_TIMEOUT, format!("A body has {} seconds to arrive.", TRANSFER_TIME.as_secs())))
        }
    }
}

fn plain(status: StatusCode, text: &str) -> Answer {
    whole(status, "text/plain", format!("{text}\n").into())
}

fn whole(status: StatusCode, content_type: &'static str, body: Bytes) -> Answer {
    with_head(status, content_type, Either::Left(Full::new(body)))
}

fn with_head<B>(status: StatusCode, content_type: &'static str, body: B) -> Response<B> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Takes an answer from the thread that writes it to the connection.
struct Outlet {
    status: StatusCode,
    /// Until the head has gone.
    head: Option<oneshot::Sender<Answer>>,
    pieces: Option<Sender<Bytes, io::Error>>,
    runtime: Handle,
}

impl Outlet {
    /// An answer that has not begun to go out is sent with its length. One that failed must not pass for whole.
    fn finish(mut self, rest: io::Result<Vec<u8>>) {
        let sent = rest.and_then(|rest| match self.head.take() {
            Some(head) => {
                head.send(whole(self.status, JSON, rest.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
            }
            None => self.write_all(&rest),
        });
        if let (Err(error), Some(pieces)) = (sent, self.pieces) {
            pieces.abort(error);
        }
    }
}

impl Write for Outlet {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if let Some(head) = self.head.take() {
            let (pieces, body) = Channel::new(4);
            self.pieces = head.send(with_head(self.status, JSON, Either::Right(body))).ok().map(|()| pieces);
        }
        let pieces = self.pieces.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let sent = async { timeout(TRANSFER_TIME, pieces.send_data(Bytes::copy_from_slice(piece))).await };
        self.runtime.block_on(sent)?.map_err(io::Error::other)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
