// Takes photos with the browser's camera, or from files.

import { button, element } from "./common.js";

const redrawCallbacks = [];  // one for each screen that has a camera
let stream;

function redrawCameras() {
  redrawCallbacks.forEach((redraw) => redraw());
}

async function startCamera() {
  const constraints = { video: { facingMode: "environment", width: { ideal: 1280 } } };
  try {
    stream ??= await navigator.mediaDevices.getUserMedia(constraints);
  } catch {
    localStorage.removeItem("camera");
    throw new Error("The camera cannot be used. Allow it in the browser, or choose a file.");
  }
  localStorage.setItem("camera", "on");
  stream.getVideoTracks()[0].onended = () => {
    stream = undefined;
    redrawCameras();
  };
  redrawCameras();
}

function snapshot(video) {
  if (!video.videoWidth) throw new Error("The camera is not ready yet.");
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
}

function fileChooser(text, onPhotos) {
  const input = element("input", { type: "file", accept: "image/*", multiple: true });
  input.onchange = () => {
    const photos = [...input.files];
    input.value = "";
    if (photos.length) return onPhotos(photos);
  };
  return element("label", { className: "button" }, text, input);
}

/**
 * Fills `container` with a camera and a file chooser, and calls `onPhotos` with each list of photos.
 * Returns a hidden image in which the caller may show a still picture.
 */
export function addCamera(container, onPhotos, chooserText) {
  const video = element("video", { className: "view", autoplay: true, muted: true, playsInline: true });
  const still = element("img", { className: "view", alt: "", hidden: true });
  const shutter = button("Take a photo", async () => onPhotos([await snapshot(video)]), "main");
  const startButton = button("Start the camera", startCamera, "main");
  const chooser = fileChooser(chooserText, onPhotos);
  container.append(video, still, element("div", { className: "row" }, shutter, startButton, chooser));

  const redraw = () => {
    video.srcObject = stream ?? null;
    video.hidden = !stream;
    shutter.hidden = !stream;
    startButton.hidden = Boolean(stream) || !navigator.mediaDevices;
    still.hidden = true;
  };
  redrawCallbacks.push(redraw);
  redraw();
  return still;
}

export const isLive = () => Boolean(stream);

/** Starts the camera again if it was on before the page was reloaded. */
export function resumeCamera() {
  if (localStorage.getItem("camera")) return startCamera();
}
