//! The OpenAPI document, which is made from the routes and the schemas.

use serde_json::{Map, Value, json};

use super::routes::{Offer, Route};
use super::schemas::{self, Member};
use crate::commands::cli::SLURM_VERSION;
use crate::commands::table::json::Parser;

pub fn document(offer: &Offer) -> Value {
    let mut paths = json!({});
    for (parser, route) in offer.routes() {
        let path = format!("/{}/{}/{}", route.plugin.prefix(), parser.name(), route.path);
        paths[path][route.method.to_lowercase()] = operation(route, parser);
    }
    let mut named = Map::new();
    for &parser in &offer.parsers {
        named.extend(
            schemas::all(parser).map(|(name, members)| (format!("{}_{name}", parser.name()), object(members, parser))),
        );
    }
    let plugins: String = offer.plugins.iter().map(|plugin| format!("&openapi/{}", plugin.name())).collect();
    let header = |name| json!({"type": "apiKey", "in": "header", "name": name});
    json!({
        "openapi": "3.0.3",
        "info": {
            "title": "Slurm REST API",
            "description": concat!("The routes that rota ", env!("CARGO_PKG_VERSION"), " serves"),
            "version": format!("Slurm-{SLURM_VERSION}{plugins}"),
        },
        "servers": [{"url": "/"}],
        "security": [{"user": [], "token": []}, {"token": []}, {"bearerAuth": []}],
        "paths": paths,
        "components": {
            "schemas": named,
            "securitySchemes": {
                "user": header("X-SLURM-USER-NAME"),
                "token": header("X-SLURM-USER-TOKEN"),
                "bearerAuth": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
        },
    })
}

fn operation(route: &Route, parser: Parser) -> Value {
    let parameter =
        |name, place| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    let in_path = route.split_path().1.map(|name| parameter(name, "path"));
    let in_query = route.parameters.split_ascii_whitespace().map(|name| parameter(name, "query"));
    let content = |name| json!({"application/json": {"schema": schema(&schemas::full_name(name), parser)}});
    let mut operation = json!({
        "tags": [route.plugin.prefix()],
        "operationId": route.operation_id(parser),
        "summary": route.summary,
        "parameters": in_path.into_iter().chain(in_query).collect::<Value>(),
        "responses": {
            "200": {"description": "Done, unless `errors` lists something", "content": content(route.answer)},
            "default": {"description": "Refused: `errors` says why", "content": content(route.answer)},
        },
    });
    if !route.body.is_empty() {
        operation["requestBody"] = json!({"required": true, "content": content(route.body)});
    }
    operation
}

fn object(members: Vec<Member>, parser: Parser) -> Value {
    let mut root = json!({});
    for (path, kind) in members {
        let place = path.split('.').fold(&mut root, |above, key| {
            above["type"] = json!("object");
            &mut above["properties"][key]
        });
        *place = schema(kind, parser);
    }
    root
}

fn schema(kind: &str, parser: Parser) -> Value {
    match kind {
        "text" => json!({"type": "string"}),
        "integer" => json!({"type": "integer", "format": "int64"}),
        "real" => json!({"type": "number", "format": "double"}),
        "flag" => json!({"type": "boolean"}),
        "object" => json!({"type": "object"}),
        _ if kind.starts_with('[') => json!({"type": "array", "items": schema(kind.trim_matches(['[', ']']), parser)}),
        name => json!({"$ref": format!("#/components/schemas/{}_{name}", parser.name())}),
    }
}
