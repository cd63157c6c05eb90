// Only one player plays at a time. Within a group, the next continues from the same position, for A/B comparison.
let activePlayer = null;
const getPlayerGroup = player => player.closest("[data-player-group]");

addEventListener("seeking", ({ target }) => {
  if (!activePlayer || activePlayer.paused) activePlayer = target;
}, true);

addEventListener("play", ({ target }) => {
  if (activePlayer && activePlayer !== target) {
    activePlayer.pause();
    if (getPlayerGroup(activePlayer) === getPlayerGroup(target)) {
      target.currentTime = activePlayer.ended ? 0 : activePlayer.currentTime;
    }
  }
  activePlayer = target;
}, true);
