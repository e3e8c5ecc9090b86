"""Conformance tests that MCP cannot pass, each with the test of what happens there instead."""

NO_ROWS = "test_a_result_is_its_text_and_has_no_row"
NO_BASH = "test_a_guard_on_the_clients_own_tool_is_reported"
NO_ANSWER = "test_a_cancelled_call_gets_no_answer_but_stops_as_elsewhere"

GAPS = {
    "test_a_command_can_ask_show_and_store": "test_a_command_is_a_prompt_with_no_status_or_widget",
    "test_a_data_frame_is_a_table_and_numpy_values_are_plain": NO_ROWS,
    "test_a_result_can_hold_an_image_or_its_own_wording": NO_ROWS,
    "test_an_exception_tells_the_model_its_type_and_a_bounded_message": NO_ROWS,
    "test_a_custom_row_stores_only_its_projection_and_fails_closed": NO_ROWS,
    "test_a_follow_up_can_reword_a_result_and_on_invoked_cannot_fail_one": NO_ROWS,
    "test_a_guard_blocks_what_it_names_and_a_person_can_overrule_it": NO_BASH,
    "test_waiting_for_a_person_is_not_a_hang": NO_BASH,
    "test_a_guard_that_names_no_tool_is_reported": NO_BASH,
    "test_an_extension_whose_lifespan_fails_runs_no_tool_and_lets_none_past": NO_BASH,
    "test_a_stop_cancels_an_async_body_and_flags_a_plain_one": NO_ANSWER,
    "test_a_body_that_ignores_a_stop_is_left_to_finish": NO_ANSWER,
    "test_an_identical_call_after_an_unknown_outcome_does_not_run_twice": NO_ANSWER,
}
