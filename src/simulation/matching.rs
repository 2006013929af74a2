//! Two nodes, and one instance that both could take.

use std::time::Duration;

use super::{is_initialized, machine::Ailment, running, seconds};

// In each case the lookalike's own instance is not listed yet. A wrong providerID is a broken promise.

#[tokio::test(start_paused = true)]
async fn in_one_batch_the_exact_name_wins_whichever_comes_first() {
    let (simulation, _leader) = running(0, "").await;
    simulation.world().launch("a.example").hidden.end += seconds(30);
    simulation.world().launch("a");
    simulation.time_until(is_initialized("a.example")).await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_is_reserved_while_its_first_node_is_being_written() {
    let (simulation, _leader) = running(0, "").await;
    simulation.world().launch("a").afflict(Ailment::WritesTake(4));
    simulation.run_for(seconds(1)).await;
    simulation.world().launch("a.example").hidden.end += seconds(30);
    simulation.time_until(is_initialized("a.example")).await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_dropped_if_the_node_shows_evidence_against_it_meanwhile() {
    let (simulation, _leader) = running(0, "").await;
    simulation.world().faults.cloud_pace = seconds(2);
    simulation.world().launch("a").cut_off_until += seconds(1000);
    let ip = {
        let mut world = simulation.world();
        let lookalike = world.launch("a.example");
        lookalike.hidden.end += seconds(30);
        lookalike.ip()
    };
    simulation.run_for(Duration::from_millis(500)).await;
    let addresses = serde_json::json!([{"type": "InternalIP", "address": ip}]);
    simulation.world().edit_node("a.example", |node| node["status"]["addresses"] = addresses);
    simulation.time_until(is_initialized("a.example")).await;
}
