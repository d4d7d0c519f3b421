// Something that the user asks for, and how it went.

/** `run` does nothing while an earlier run is in progress, so a double click sends one request. */
export function action(work) {
  const state = {
    isBusy: false,
    value: null,
    error: null,
    clear: () => Object.assign(state, { value: null, error: null }),
    async run(...input) {
      if (state.isBusy) return;
      state.clear().isBusy = true;
      try {
        state.value = await work(...input);
      } catch (error) {
        state.error = error;
      }
      state.isBusy = false;
    },
  };
  return state;
}
