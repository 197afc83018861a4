//! Serves read-only documents, at a bounded cost to the controller.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use super::pages::Site;
use crate::protocol::guard;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_HEAD: usize = 16 << 10;

/// For one request and its answer. Each connection carries only one.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// However many ask, the metrics are made no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Pages get one part in so many of one core, and may save up that part of `BURST`.
const CORE_PARTS: u32 = 4;
const BURST: Duration = Duration::from_secs(20);

const HTML: &str = "text/html; charset=utf-8";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = include_str!("../../../templates/status.js");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; \
    connect-src 'self'; base-uri 'self'; form-action 'self'";

type Metrics = dyn Fn() -> anyhow::Result<String> + Send + Sync;

struct Documents {
    site: Site,
    /// The time up to which pages have used their part of a core. It is held while one is built.
    paid_until: Arc<Mutex<Instant>>,
    metrics: Box<Metrics>,
    latest_metrics: Arc<Mutex<Option<(Instant, String)>>>,
}

pub async fn serve(listener: TcpListener, site: Site, metrics: Box<Metrics>) {
    let paid_until = Arc::new(Mutex::new(Instant::now()));
    let documents = Arc::new(Documents { site, paid_until, metrics, latest_metrics: Arc::default() });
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

async fn answer<B>(request: Request<B>, documents: Arc<Documents>) -> Result<Response<String>, Infallible> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Ok(response(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "Nothing can be changed here.\n".into()));
    }
    let made = match request.uri().path() {
        "/metrics" => metrics(documents).await,
        "/status.js" => Ok(response(StatusCode::OK, "text/javascript; charset=utf-8", SCRIPT.into())),
        _ => page(documents, request.uri().clone()).await,
    };
    Ok(made.unwrap_or_else(|error| response(StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, format!("{error:#}\n"))))
}

/// Here and for pages the thread holds the lock, so a client that hangs up cannot have the work started anew.
async fn metrics(documents: Arc<Documents>) -> anyhow::Result<Response<String>> {
    let mut latest = documents.latest_metrics.clone().lock_owned().await;
    let text = match latest.as_ref().filter(|(made, _)| made.elapsed() < FRESH_FOR) {
        Some((_, text)) => text.clone(),
        None => {
            let make = move || (documents.metrics)().inspect(|text| *latest = Some((Instant::now(), text.clone())));
            tokio::task::spawn_blocking(make).await??
        }
    };
    Ok(response(StatusCode::OK, super::metrics::CONTENT_TYPE, text))
}

async fn page(documents: Arc<Documents>, uri: Uri) -> anyhow::Result<Response<String>> {
    let mut paid_until = documents.paid_until.clone().lock_owned().await;
    tokio::time::sleep(paid_until.saturating_duration_since(Instant::now() + BURST)).await;
    let build = move || {
        let begun = Instant::now();
        let page = documents.site.page(uri.path(), uri.query().unwrap_or_default());
        *paid_until = begun.max(*paid_until) + begun.elapsed() * CORE_PARTS;
        page.map(|page| (page, begun.elapsed()))
    };
    let ((is_found, text), taken) = tokio::task::spawn_blocking(build).await??;
    let mut response = response(if is_found { StatusCode::OK } else { StatusCode::NOT_FOUND }, HTML, text);
    let timing = format!("build;dur={:.1}", taken.as_secs_f64() * 1000.0);
    response.headers_mut().insert("server-timing", timing.try_into()?);
    Ok(response)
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
