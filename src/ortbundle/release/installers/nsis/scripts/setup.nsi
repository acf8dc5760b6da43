; The setup.
;
;   /S                         show nothing
;   /CurrentUser, /AllUsers    who the app is for (default: as last time, or the current user)
;   /AddToPath, /NoPath        whether the folder goes on PATH (default: as last time, or no)
;   /GpuPack                   with /S, get the GPU pack at the end
;   /D=FOLDER                  where to install; it must come last, with no quotes

!define UN ""
SetCompressor ${COMPRESSOR}
!include common.nsh
!include nsDialogs.nsh
!include x64.nsh

OutFile setup.exe
; This is no valid folder, so it shows that /D= gave none. Its last part is what NSIS adds to a
; folder that the user picks with Browse.
!define NO_FOLDER "unset\${NAME}"
InstallDir "${NO_FOLDER}"

; The folder that /D= gave, if any.
Var GivenFolder
; 1 if the folder is to be on PATH.
Var AddToPath
; 1 in a setup that another one has started with an administrator's rights, and with its answers.
Var Elevated

!include wizard.nsh

Function .onInit
  ${IfNot} ${RunningX64}
    !insertmacro Fail ${ERROR_INSTALL_PLATFORM_UNSUPPORTED} "$(^Name) needs a 64-bit Windows."
  ${EndIf}
  !insertmacro SetProductTexts
  InitPluginsDir
  File "/oname=$PLUGINSDIR\files.dat" files.dat
  Call ReadGivenFolder
  Call ChooseUsers
  Call ProposeFolder
  !insertmacro ReadSwitch /Elevated $Elevated

  !ifdef HAS_COMMANDS
    StrCpy $AddToPath $WasOnPath
    !insertmacro ReadSwitch /AddToPath $AddToPath
    StrCpy $2 0
    !insertmacro ReadSwitch /NoPath $2
    ${If} $2 = 1
      StrCpy $AddToPath 0
    ${EndIf}
  !endif
FunctionEnd

Function ReadGivenFolder
  ${If} $INSTDIR != "${NO_FOLDER}"
    StrCpy $GivenFolder $INSTDIR
    Return
  ${EndIf}
  ; NSIS drops a /D= that it cannot use without a word, and takes it out of $CMDLINE.
  System::Call 'kernel32::GetCommandLineW() p .r0'
  System::Call 'shlwapi::StrStrIW(p r0, w "/D=") p .r0'
  ${If} $0 <> 0
    !insertmacro Fail ${ERROR_INVALID_PARAMETER} \
      "/D= must come last, with the full path of a folder and no quotes."
  ${EndIf}
FunctionEnd

Function ChooseUsers
  ; An update goes where the app is. If it is in both places, this user's own comes first.
  StrCpy $AllUsers 0
  Call ReadInstallation
  ${If} $Installed == ""
    StrCpy $AllUsers 1
    Call ReadInstallation
    ${If} $Installed == ""
      StrCpy $AllUsers 0
    ${EndIf}
  ${EndIf}
  !insertmacro ReadSwitch /AllUsers $AllUsers
  StrCpy $2 0
  !insertmacro ReadSwitch /CurrentUser $2
  ${If} $2 = 1
    StrCpy $AllUsers 0
  ${EndIf}
  Call ReadInstallation
FunctionEnd

Function ProposeFolder
  ${If} $GivenFolder != ""
    StrCpy $INSTDIR $GivenFolder
  ${ElseIf} $Installed != ""
    StrCpy $INSTDIR $Installed
  ${ElseIf} $AllUsers = 1
    StrCpy $INSTDIR "$PROGRAMFILES64\${NAME}"
  ${Else}
    StrCpy $INSTDIR "$LOCALAPPDATA\Programs\${NAME}"
  ${EndIf}
FunctionEnd

; Refuse a folder in which the app would not fit, or would overwrite a file that is not its own.
Function CheckFolder
  Call NormaliseFolder
  StrLen $0 $INSTDIR
  ${If} $0 > ${LONGEST_FOLDER}
    !insertmacro Fail ${ERROR_FILENAME_EXCED_RANGE} \
      "Choose a folder whose path has at most ${LONGEST_FOLDER} characters."
  ${EndIf}
  ${If} $INSTDIR == $Installed
  ${AndIf} ${FileExists} "$INSTDIR\${FILE_LIST}"
    Return
  ${EndIf}
  ${IfNot} ${FileExists} "$INSTDIR\*.*"
    Return
  ${EndIf}
  FileOpen $List "$PLUGINSDIR\files.dat" r
  ${Do}
    Call ReadEntry
    ${If} $Kind != "P"
    ${AndIf} $Kind != "F"
      FileClose $List
      Return
    ${EndIf}
  ${LoopUntil} ${FileExists} "$INSTDIR\$Entry"
  FileClose $List
  !insertmacro Fail ${ERROR_FILE_EXISTS} \
    "$INSTDIR already has a file $Entry. Remove the app that is there, or choose another folder."
FunctionEnd

Function CheckAccess
  ${If} $AllUsers = 1
    !insertmacro ReadIsAdmin
    ${If} $0 = 0
      !insertmacro Fail ${ERROR_ELEVATION_REQUIRED} \
        "Only an administrator can install $(^Name) for all users."
    ${EndIf}
  ${EndIf}
  ClearErrors
  CreateDirectory $INSTDIR
  GetTempFileName $0 $INSTDIR
  ${If} ${Errors}
    !insertmacro Fail ${ERROR_ACCESS_DENIED} \
      "The setup cannot write to $INSTDIR. Run the setup again, and choose another folder."
  ${EndIf}
  Delete $0
  Call NormaliseFolder
FunctionEnd

; This goes by the earlier version's list, and does not run its uninstaller. So a fault in one
; release cannot block the next, and a pack, which is in no list, stays.
Function RemoveEarlierVersion
  StrCpy $Folder $Installed
  StrCpy $ListPath "$Installed\${FILE_LIST}"
  Call WaitUntilClosed
  Call RemoveListed
  ${If} $WasOnPath = 1
    ${If} $Installed != $INSTDIR
    ${OrIf} $AddToPath <> 1
      Call RemoveFromPath
    ${EndIf}
  ${EndIf}
  ${If} $Installed != $INSTDIR
  ${AndIf} ${FileExists} $ListPath
    ; To another drive this fails, and the app then offers the download again.
    Rename "$Installed\${PACK_PLACE}" "$INSTDIR\${PACK_PLACE}"
    Delete $ListPath
    Delete "$Installed\${UNINSTALLER}"
    RMDir $Installed
  ${EndIf}
FunctionEnd

Function Register
  WriteRegStr SHCTX "${APPS_KEY}" DisplayName "$(^Name)"
  WriteRegStr SHCTX "${APPS_KEY}" DisplayVersion "${VERSION}"
  WriteRegStr SHCTX "${APPS_KEY}" DisplayIcon "$INSTDIR\$MainProgram,0"
  WriteRegStr SHCTX "${APPS_KEY}" Publisher $Author
  WriteRegStr SHCTX "${APPS_KEY}" Comments $Description
  WriteRegStr SHCTX "${APPS_KEY}" InstallLocation $INSTDIR
  WriteRegStr SHCTX "${APPS_KEY}" UninstallString '"$INSTDIR\${UNINSTALLER}"'
  WriteRegStr SHCTX "${APPS_KEY}" QuietUninstallString '"$INSTDIR\${UNINSTALLER}" /S'
  WriteRegDWORD SHCTX "${APPS_KEY}" EstimatedSize ${SIZE_KIB}
  WriteRegDWORD SHCTX "${APPS_KEY}" NoModify 1
  WriteRegDWORD SHCTX "${APPS_KEY}" NoRepair 1
  WriteRegDWORD SHCTX "${APPS_KEY}" AddedToPath $AddToPath
FunctionEnd

!ifdef PACK_MEGABYTES
  ; The app works without its pack, so a failure here is no failure of the setup.
  Function GetPack
    HideWindow
    !insertmacro RunPackCommand install
    ${If} $0 <> 0
      MessageBox MB_OK|MB_ICONINFORMATION "$(^Name) is installed, but the libraries for the \
        graphics card are not. It can get them later." /SD IDOK
    ${EndIf}
  FunctionEnd

  Function .onInstSuccess
    StrCpy $2 0
    !insertmacro ReadSwitch /GpuPack $2
    ${If} $2 = 1
    ${AndIf} ${Silent}
      Call GetPack
    ${EndIf}
  FunctionEnd
!endif

; This comes last, so that the files that the pages need are unpacked before the app's.
Section
  Call Lock
  Call CheckFolder
  Call CheckAccess
  ${If} $Installed != ""
    Call RemoveEarlierVersion
  ${EndIf}

  ; These come before the app's files, so that a setup that stops midway can be undone or repeated.
  SetOutPath $INSTDIR
  File "/oname=${FILE_LIST}" files.dat
  File "/oname=${UNINSTALLER}" uninstall.exe
  Call Register

  !include files.nsh

  ; A shortcut starts its program in this folder.
  SetOutPath $INSTDIR
  !insertmacro CreateShortcuts
  ${If} $AddToPath = 1
    StrCpy $Folder $INSTDIR
    Call AddToPath
  ${EndIf}
  ; The user may have corrected what a page had refused.
  SetErrorLevel 0
SectionEnd
