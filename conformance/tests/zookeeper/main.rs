//! The ZooKeeper backend under the suite, with the cases that are particular to it.

mod access;
#[path = "../checks/mod.rs"]
mod checks;
mod curator;
mod ensemble;
mod forgetting;
mod formats;
mod front;
mod incidents;
#[path = "../mutants/mod.rs"]
mod mutants;
mod nodes;
mod scale;
mod sessions;
mod settings;
mod site;
mod urls;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fencelock_conformance::servers::Server;
use fencelock_conformance::{Context, Target};
use fencelock_zookeeper::ZooKeeper;
use tokio::sync::OnceCell;

use self::site::{Site, children, product};

/// Sessions expire at the server's next tick.
const TICK: Duration = Duration::from_millis(200);
/// How long the test server takes to remove empty containers, with room for thousands.
const CONTAINERS_GO_WITHIN: Duration = Duration::from_secs(30);

fencelock_conformance::cases! {
    with Shared;
    HonestAnswers: [
        sessions::a_waiter_outlasts_an_outage_that_its_driver_prolongs,
        access::a_password_closes_what_is_created_to_everyone_else,
        access::acl_anyone_shares_locks_with_anonymous_clients,
        access::the_rights_cdrw_on_the_root_are_enough,
        access::down_wrong_password_no_permission_and_read_only_are_four_errors,
        access::a_password_that_is_a_common_word_changes_no_error,
        access::tls_verifies_the_server_and_presents_a_client_certificate,
        access::a_home_made_certificate_works_or_is_refused_with_a_cure_that_does,
        settings::a_reply_that_never_ends_is_given_up,
        nodes::a_node_that_holds_other_data_is_an_error_and_is_left_alone,
        scale::a_session_takes_no_more_nodes_than_an_ensemble_can_close,
        sessions::a_lazy_client_starts_before_its_server,
        sessions::after_a_long_outage_a_new_call_does_not_wait_for_the_old_session,
        settings::a_server_that_is_too_old_is_refused_with_the_version_needed,
        formats::a_newer_format_is_refused_and_never_overwritten,
    ],
    ExactNames: [
        nodes::each_name_is_one_node_under_a_root_that_is_created,
        nodes::at_the_top_of_the_tree_the_servers_own_node_is_left_alone,
    ],
    Fencing: [
        nodes::the_token_follows_the_czxid_however_the_node_was_made,
        nodes::a_queue_that_runs_out_of_numbers_drains_and_starts_again,
        formats::a_running_client_of_version_1_shares_the_queue_and_the_order_of_tokens,
        ensemble::a_holder_and_a_waiter_outlive_the_leader,
    ],
    CancelSafety: [
        nodes::a_create_whose_reply_is_lost_is_found_again,
    ],
    Operators: [
        nodes::a_holder_whose_node_is_deleted_is_told,
        settings::the_settings_check_tells_warnings_from_what_it_cannot_read,
    ],
    NoStarvation: [
        nodes::with_100_waiters_one_release_fires_one_watch,
    ],
    Exclusion: [
        urls::no_slip_in_a_connect_string_gives_a_root_of_its_own,
        urls::every_spelling_of_a_url_reaches_the_same_lock,
        settings::lone_servers_in_one_url_are_refused,
        front::a_new_name_a_name_taken_again_and_a_hand_over_need_no_listing,
        front::an_owner_that_joined_since_the_last_release_keeps_the_next_take_out,
        front::a_parent_made_again_and_counted_up_to_the_same_number_is_listed,
        front::a_reader_that_left_from_behind_another_does_not_clear_the_way,
        sessions::a_waiter_whose_session_expires_queues_again_in_a_new_one,
        formats::version_1_written_by_literal_commands_is_honoured,
        formats::version_2_written_by_literal_commands_is_honoured,
        formats::what_is_written_is_version_2,
        curator::curator_and_fencelock_keep_each_other_out,
    ],
    Expiry: [
        sessions::the_guard_reports_the_ttl_as_the_server_clamped_it,
        sessions::a_waiter_that_is_no_longer_polled_loses_its_place,
    ],
    Guard: [
        sessions::each_ttl_takes_a_session_up_to_the_limit,
        sessions::a_fixed_lease_ends_although_its_session_lives,
        sessions::a_fixed_lease_outlasts_the_session_timeout_and_ends_at_its_time,
        sessions::closing_one_client_spares_another_on_a_clone_of_its_backend,
    ],
    Renewal: [
        sessions::a_disconnect_is_no_loss_while_the_deadline_stands,
        sessions::a_holder_and_a_waiter_outlive_a_crash_of_the_server,
        scale::a_session_with_very_many_waiters_still_reconnects,
    ],
    HolderKnowsFirst: [
        sessions::an_ensemble_that_grew_from_a_lone_server_is_not_taken_for_one,
        ensemble::a_holder_on_a_follower_that_is_cut_off_is_told_first,
    ],
    BoundedStorage: [
        scale::a_client_of_many_names_removes_its_own_containers,
    ],
    Forgetting: [
        forgetting::a_restart_that_loses_nothing_keeps_the_queue_and_pauses_briefly,
        forgetting::restarts_leave_a_holder_with_one_session,
        forgetting::a_client_dials_past_a_connection_that_is_never_answered,
        forgetting::tokens_rise_after_a_restore_that_no_client_was_running_for,
        forgetting::a_client_that_saw_lost_writes_pauses_for_a_holder_that_is_cut_off,
        forgetting::a_loss_that_a_newcomer_took_for_a_restart_still_comes_to_light,
        forgetting::a_reclaimed_holder_stands_first_and_shows_its_token,
        forgetting::a_broken_lock_is_not_written_back_beside_its_successor,
        forgetting::a_node_that_an_unnoticed_restore_brought_back_is_removed_in_time,
        forgetting::a_repeated_write_of_the_record_hides_no_flush,
        forgetting::the_heartbeat_is_two_reads_a_second_however_many_locks_are_held,
    ],
}

/// The server that most cases share. The first to need it starts it.
#[derive(Clone, Default)]
struct Shared(Arc<OnceCell<Arc<Server>>>);

impl Shared {
    async fn get(self) -> Result<Arc<Server>> {
        let start = async || Server::start(&product()?).await.map(Arc::new);
        self.0.get_or_try_init(start).await.cloned()
    }

    /// How `cases!` runs a case.
    async fn run(self, cx: Context, case: impl AsyncFnOnce(Site) -> Result<()>) -> Result<()> {
        case(Site::new(&cx, self.get().await?)).await
    }
}

fn main() -> ExitCode {
    let shared = Shared::default();
    let (for_clients, for_counts) = (shared.clone(), shared.clone());
    let target = Target::new("zookeeper", move |link, _scope| {
        let server = for_clients.clone().get();
        async move {
            let server = server.await?;
            let proxy = link.proxy(server.addr()).await?;
            Ok(ZooKeeper::connect(&server.url_via(proxy.addr())).await?)
        }
    })
    .slack(TICK)
    .storage(CONTAINERS_GO_WITHIN, move |word| {
        stored(for_counts.clone(), word)
    });

    fencelock_conformance::run([mutants::add(incidents::add(target.cases(cases(&shared))))])
}

/// The containers of the locks and the markers, and the jobs' records, whose names contain `word`.
async fn stored(shared: Shared, word: String) -> Result<u64> {
    let raw = site::raw(shared.get().await?.addr()).await?;
    let mut nodes = children(&raw, "/fencelock").await?;
    nodes.extend(children(&raw, "/fencelock/%fencelock/periods").await?);
    nodes.extend(children(&raw, "/fencelock/%fencelock/jobs").await?);
    Ok(nodes.iter().filter(|node| node.contains(&word)).count() as u64)
}
