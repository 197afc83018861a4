//! Serves a few read-only documents, at a bounded cost to the controller.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use crate::protocol::guard;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_HEAD: usize = 16 << 10;

/// For one request and its answer. Each connection carries only one.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// However many ask, a document is made no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

type Make = dyn Fn() -> anyhow::Result<String> + Send + Sync;

pub struct Document {
    path: &'static str,
    content_type: &'static str,
    make: Arc<Make>,
    latest: Mutex<Option<(Instant, String)>>,
}

impl Document {
    pub fn new(
        path: &'static str,
        content_type: &'static str,
        make: impl Fn() -> anyhow::Result<String> + Send + Sync + 'static,
    ) -> Self {
        Self { path, content_type, make: Arc::new(make), latest: Mutex::new(None) }
    }

    async fn text(&self) -> anyhow::Result<String> {
        let mut latest = self.latest.lock().await;
        if let Some((_, text)) = latest.as_ref().filter(|(made, _)| made.elapsed() < FRESH_FOR) {
            return Ok(text.clone());
        }
        let make = self.make.clone();
        let text = tokio::task::spawn_blocking(move || make()).await??;
        *latest = Some((Instant::now(), text.clone()));
        Ok(text)
    }
}

pub async fn serve(listener: TcpListener, documents: Arc<[Document]>) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let (stream, _) = guard::accept(|| listener.accept()).await;
        let documents = documents.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| answer(request, documents.clone()));
            let mut builder = http1::Builder::new();
            let connection = builder
                .keep_alive(false)
                .max_buf_size(MAX_REQUEST_HEAD)
                .serve_connection(TokioIo::new(stream), service);
            // A client that is slow, rude or gone is its own problem.
            let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
            drop(seat);
        });
    }
}

async fn answer<B>(request: Request<B>, documents: Arc<[Document]>) -> Result<Response<String>, Infallible> {
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let Some(position) = documents.iter().position(|document| document.path == request.uri().path()) else {
        return Ok(response(StatusCode::NOT_FOUND, PLAIN_TEXT, "There are only / and /metrics here.\n".into()));
    };
    if !is_read {
        return Ok(response(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "Nothing can be changed here.\n".into()));
    }
    let content_type = documents[position].content_type;
    // In a task of its own, so that a client that hangs up cannot leave the work unshared and start it anew.
    let made = tokio::spawn(async move { documents[position].text().await }).await;
    Ok(match made.map_err(anyhow::Error::from).flatten() {
        Ok(text) => response(StatusCode::OK, content_type, text),
        Err(error) => response(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, format!("{error:#}\n")),
    })
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
