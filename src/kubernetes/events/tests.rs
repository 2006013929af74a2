//! The order and the pace in which Events are delivered.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::kubernetes::client::{ApiOptions, Throttled};

/// The reply of an API server that has a namespace for each way to fail.
fn reply(namespace: &str) -> (u16, Value) {
    let (code, causes) = match namespace {
        "terminating" => (403, json!([{"reason": "NamespaceTerminating", "field": "metadata.namespace"}])),
        "gone" => (404, json!([])),
        "forbidden" => (403, json!([])),
        _ => return (201, json!({})),
    };
    (code, json!({"status": "Failure", "code": code, "message": "no", "details": {"causes": causes}}))
}

/// Each try to send an Event, as its time in milliseconds and the Event's index. The server takes 100 ms for
/// each. An Event is given by the namespace of its Service, which has the same name, and its reason.
async fn tries(events: &[(&str, Reason)], is_busy: bool, qps: Option<f64>) -> Vec<(u128, usize)> {
    let start = Instant::now();
    let sent = Arc::new(Mutex::new(Vec::new()));
    let seen = sent.clone();
    let server = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let seen = seen.clone();
        async move {
            let body = request.into_body().collect_bytes().await.unwrap();
            let event: Value = serde_json::from_slice(&body).unwrap();
            let index = event["message"].as_str().unwrap().parse().unwrap();
            seen.lock().push((start.elapsed().as_millis(), index));
            sleep(Duration::from_millis(100)).await;
            let (code, body) = reply(event["involvedObject"]["namespace"].as_str().unwrap());
            http::Response::builder().status(code).body(body.to_string())
        }
    });
    let options = ApiOptions { qps, burst: 30, ..ApiOptions::default() };
    let api = Throttled::new(kube::Client::new(server, "default"), &options);
    let recorder = Recorder::new("fake", false);
    for (index, &(name, reason)) in events.iter().enumerate() {
        let subject = Subject::new::<Service>(Some(name.into()), name.into(), name.into());
        recorder.record(subject, Notice::new(reason, index.to_string()));
    }
    let _ = timeout(Duration::from_secs(100), recorder.deliver(&api, || is_busy)).await;
    timeout(Duration::ZERO, recorder.flushed()).await.unwrap();
    sent.lock().clone()
}

#[tokio::test(start_paused = true)]
async fn warnings_go_first_and_in_order_and_all_yield_to_node_writes() {
    let events = [
        ("a", Reason::Synced),
        ("a", Reason::DeletionHeld),
        ("b", Reason::Synced),
        ("a", Reason::DeletionHeld),
    ];
    assert_eq!(tries(&events, false, None).await, [(0, 1), (0, 0), (0, 2), (100, 3)]);
    assert_eq!(tries(&events, false, Some(20.0)).await, [(0, 1), (100, 3), (200, 0), (300, 2)]);
    assert_eq!(tries(&events, true, None).await, [(1000, 1), (2000, 3), (3000, 0), (4000, 2)]);
}

#[tokio::test(start_paused = true)]
async fn an_event_in_a_deleted_namespace_is_dropped_and_none_waits_for_the_retries_of_another() {
    let events =
        ["terminating", "gone", "forbidden", "sound"].map(|name| (name, Reason::SyncLoadBalancerFailed));
    for (qps, time_of_last) in [(None, 0), (Some(20.0), 300)] {
        let tries = tries(&events, false, qps).await;
        let counts = [0, 1, 2, 3].map(|event| tries.iter().filter(|&&(_, index)| index == event).count());
        assert_eq!(counts, [1, 1, 8, 1]);
        assert!(tries.contains(&(time_of_last, 3)), "{tries:?}");
    }
}
